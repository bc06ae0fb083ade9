"""Gives the host a kubeconfig for the cluster in the containers."""

import os
from pathlib import Path

import yaml

from tonnage_cli.stack.layout import Stack


def write_kubeconfig(stack: Stack, output: Path, checkout_file: Path, api_url: str) -> None:
    """Write `output`/compose/kubeconfig for the host's user, with `api_url` as the server's address."""
    # Compose does not say who ran it. A folder of root's is one that the engine has just made.
    owner = output.stat() if output.stat().st_uid else checkout_file.stat()
    host = Stack(output / "compose")
    host.root.mkdir(exist_ok=True)
    kubeconfig = yaml.safe_load(stack.kubeconfig.read_text())
    kubeconfig["clusters"][0]["cluster"]["server"] = api_url
    host.kubeconfig.touch(mode=0o600)
    host.kubeconfig.write_text(yaml.safe_dump(kubeconfig))
    for path in (output, host.root, host.kubeconfig):
        os.lchown(path, owner.st_uid, owner.st_gid)
