"""The objects through which the operator's commands find an installation from a kubeconfig alone."""

import codecs
from pathlib import Path
from urllib.parse import urlsplit

from tonnage.runtime.settings import Settings
from tonnage_cli.manifests import NAMESPACE, Manifest


def manifests(settings_file: Path, settings: Settings, nats_url: str) -> list[Manifest]:
    """Return the settings' ConfigMap, and the NATS Secrets of the reader and the operator.

    `nats_url` is the URL by which the operator's machine reaches NATS, with the one user that a local NATS
    has.
    """
    url = urlsplit(nats_url)
    login = {
        "url": f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
        "user": url.username or "",
        "password": url.password or "",
    }
    files = {"settings.yaml": _text(settings_file)}
    if settings.devices.config_file:
        files["device-config.yaml"] = _text(Path(settings.devices.config_file))
    return [
        _object("ConfigMap", "tonnage-settings") | {"data": files},
        *(
            _object("Secret", f"tonnage-nats-{role}") | {"stringData": login}
            for role in ("reader", "operator")
        ),
    ]


def _object(kind: str, name: str) -> Manifest:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}}


def _text(path: Path) -> str:
    """Return a YAML file's text, from either encoding that YAML allows."""
    raw = path.read_bytes()
    return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
