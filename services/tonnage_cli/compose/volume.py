"""Fills the shared volume with keys, settings and configuration files."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import yaml

from tonnage.runtime.settings import load_settings
from tonnage_cli.compose import containers
from tonnage_cli.errors import CommandError
from tonnage_cli.services import STARTED
from tonnage_cli.stack import credentials
from tonnage_cli.stack.configuration import audit_policy
from tonnage_cli.stack.layout import Stack, write_atomically


def populate(stack: Stack, settings_folder: Path) -> None:
    """Write the settings and configuration files to the volume, and the keys if it has none.

    Every `docker compose up` runs this, even on a running stack, so keys are made only once.
    """
    # The tokens are written last, so a first run that was cut short starts over.
    fresh = not credentials.tokens_file(stack).exists()
    if fresh:
        stack.reset()
    _copy_settings(stack, settings_folder)
    configuration = containers.configuration(stack)
    stock, extended = containers.KUBE_SCHEDULERS
    profiles, extender = (
        containers.read_settings(stack).scheduler_names,
        configuration.service_url(STARTED["scheduler"]),
    )
    files = {
        "audit-policy": audit_policy(),
        stock: configuration.default_kube_scheduler_config(),
        extended: configuration.extended_kube_scheduler_config(profiles, extender),
    }
    for name, manifest in files.items():
        write_atomically(configuration.config_file(name), yaml.safe_dump(manifest).encode())
    if fresh:
        https = [name for name, service in STARTED.items() if service.https]
        credentials.write_keys(stack, ["kube-apiserver", *containers.KUBE_SCHEDULERS, *https])
        credentials.write_users(stack, configuration.api_url)
    elif not credentials.nats_config_file(stack).exists():
        # A volume outlasts an upgrade, and may be from a version whose etcd and NATS were open.
        credentials.write_etcd_keys(stack)
        credentials.write_admission_token(stack)
        credentials.write_nats_user(stack)
    # Or from one that had no view.
    if not credentials.front_proxy_files(stack).key.exists():
        credentials.write_view_keys(stack)
    credentials.add_missing_users(stack, configuration.api_url)
    context = {"url": credentials.with_nats_login(stack, configuration.nats_url)}
    write_atomically(containers.nats_context_file(stack), json.dumps(context).encode())


def give_to_container_user(stack: Stack) -> None:
    """Make the containers' user the owner of the volume, which the engine creates as root."""
    for folder, _, files in os.walk(stack.root):
        for path in (Path(folder, name) for name in (".", *files)):
            # A running etcd or NATS may have just removed it.
            with contextlib.suppress(FileNotFoundError):
                os.lchown(path, containers.USER, containers.USER)


def _copy_settings(stack: Stack, folder: Path) -> None:
    """Check the settings, and copy them to the volume with their device configuration and models.

    They are copied because the containers' user may not be able to read the originals.
    """
    source = folder / "settings.yaml"
    if named := load_settings(source, {}).devices.config_file:
        device_config = Path(os.path.normpath(named))
        if not device_config.is_relative_to(folder):
            raise CommandError("devices.configFile must be a relative path within the settings folder")
        copy = stack.settings_file.parent / device_config.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(copy, device_config.read_bytes())
    write_atomically(stack.settings_file, source.read_bytes())
    if (folder / "models").is_dir():
        shutil.copytree(folder / "models", stack.models, copy_function=shutil.copyfile, dirs_exist_ok=True)
