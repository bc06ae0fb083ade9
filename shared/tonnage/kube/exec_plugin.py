"""Runs a kubeconfig's exec credential plugin, and tells it what kubectl would.

kubernetes-asyncio has a runner of its own, but that one cannot tell the plugin about the cluster.
"""

import asyncio
import base64
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

_CLUSTER_KEYS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)
_EXTENSION = "client.authentication.k8s.io/exec"


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _Reply(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


async def credentials(plugin: Mapping[str, Any], cluster: Mapping[str, Any]) -> dict[str, str]:
    """Run the plugin, and return its credentials as fields of a kubeconfig's user, or raise `ValueError`."""
    for key in ("command", "apiVersion"):
        if not plugin.get(key):
            raise ValueError(f"exec: {key} is missing")
    # The plugin's prompts would not be seen, so it is told that nobody can answer.
    spec: dict[str, object] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin["apiVersion"], "spec": spec}
    environ = {str(variable["name"]): str(variable["value"]) for variable in plugin.get("env") or ()}
    environ["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    try:
        output = await _run([plugin["command"], *map(str, plugin.get("args") or ())], environ)
        reply = msgspec.json.decode(output, type=_Reply)
    except FileNotFoundError as error:
        raise ValueError(f"exec: there is no {plugin['command']}. {plugin.get('installHint', '')}") from error
    except msgspec.DecodeError as error:
        raise ValueError(f"exec: the plugin's output is not an ExecCredential: {error}") from error
    if reply.api_version != plugin["apiVersion"]:
        raise ValueError(f"exec: the plugin answered with {reply.api_version}, not {plugin['apiVersion']}")
    return _user_fields(reply.status)


def _cluster_info(cluster: Mapping[str, Any]) -> dict[str, object]:
    info = {key: cluster[key] for key in _CLUSTER_KEYS if cluster.get(key)}
    if "certificate-authority-data" not in info and (file := cluster.get("certificate-authority")):
        info["certificate-authority-data"] = base64.b64encode(Path(file).read_bytes()).decode()
    extensions = {
        extension["name"]: extension.get("extension") for extension in cluster.get("extensions") or ()
    }
    return info | {"config": extensions.get(_EXTENSION)}


async def _run(command: list[str], environ: dict[str, str]) -> bytes:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, env=os.environ | environ, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
    )
    try:
        output, stderr = await process.communicate()
    finally:
        if process.returncode is None:  # The caller's deadline has passed.
            process.kill()
    if process.returncode:
        raise ValueError(f"exec: process returned {process.returncode}. {stderr.decode(errors='replace')}")
    return output


def _user_fields(status: _Status) -> dict[str, str]:
    fields = {"token": status.token} if status.token else {}
    if status.client_certificate_data and status.client_key_data:
        fields["client-certificate-data"] = base64.b64encode(status.client_certificate_data.encode()).decode()
        fields["client-key-data"] = base64.b64encode(status.client_key_data.encode()).decode()
    if not fields:
        raise ValueError("exec: the plugin returned neither a token, nor a certificate with its key")
    return fields
