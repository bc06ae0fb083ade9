"""Writes the way in to the host: a kubeconfig, the CA and stack.json."""

import os
from pathlib import Path

import yaml

from tonnage_cli.stack.layout import Stack, Status


def export(stack: Stack, output: Path, checkout_file: Path, api_url: str, nats_url: str) -> None:
    """Fills `output`/compose. The URLs are as the host reaches them."""
    # Compose does not say who ran it. A folder of root's is one that the engine has just made.
    owner = output.stat() if output.stat().st_uid else checkout_file.stat()
    host = Stack(output / "compose")
    host.root.mkdir(exist_ok=True)
    kubeconfig = yaml.safe_load(stack.kubeconfig.read_text())
    kubeconfig["clusters"][0]["cluster"]["server"] = api_url
    host.kubeconfig.touch(mode=0o600)
    host.kubeconfig.write_text(yaml.safe_dump(kubeconfig))
    host.ca_file.write_bytes(stack.ca_file.read_bytes())
    host.publish(Status({"nats": nats_url}, {}))
    for path in (output, host.root, host.kubeconfig, host.ca_file, host.status_file):
        os.lchown(path, owner.st_uid, owner.st_gid)
