"""Where the API server is and who we are: a pod's account, or kubeconfig files read by kubectl's rules."""

import asyncio
import base64
import os
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml
from kubernetes_asyncio import client, config

from tonnage.kube import exec_plugin
from tonnage.runtime.errors import SettingsError

# A credential plugin may wait for someone to log in.
_LOGIN_SECONDS = 120
_FILE_KEYS = "certificate-authority", "client-certificate", "client-key", "tokenFile"

_Entry = dict[str, Any]


class _TokenClaims(msgspec.Struct):
    exp: float | None = None


class Login:
    """The API server's address, with the TLS context and the token to use there."""

    def __init__(self, configuration: client.Configuration) -> None:
        self.configuration = configuration
        self.tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        # From 3.13, Python would refuse the certificates of older clusters, which kubectl accepts.
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if configuration.cert_file:
            self.tls.load_cert_chain(configuration.cert_file, configuration.key_file)
        if not configuration.verify_ssl:
            self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE

    async def authorization(self) -> str:
        """Return the value of the Authorization header, or an empty string if there is no token."""
        # In a pod, this reads the token's file again once a minute. Failing that, the last one may do.
        with suppress(config.ConfigException, OSError):
            await self.configuration.get_api_key_with_prefix("BearerToken")
        return str(self.configuration.api_key.get("BearerToken", "")).strip()


async def from_pod() -> Login:
    """Return the login of the pod's ServiceAccount, or raise `SettingsError` outside a pod."""
    configuration = client.Configuration()
    try:
        config.load_incluster_config(client_configuration=configuration)
        return Login(configuration)
    except (config.ConfigException, OSError) as error:
        raise SettingsError(f"it is unset and this is not a pod: {error}") from error


async def from_files(paths: Sequence[Path], context: str = "") -> Login:
    """Return the login for a context of these kubeconfig files, by default their current context.

    Missing and empty files are skipped, as kubectl does. Any other fault raises `SettingsError`.
    """
    named, configuration = os.pathsep.join(map(str, paths)), client.Configuration()
    try:
        files = _read(paths)
        if not (context := context or _current_context(files)):
            raise SettingsError(f"kubeconfig {named} has no current context; choose one with --context")
        async with asyncio.timeout(_LOGIN_SECONDS):
            await config.load_kube_config_from_dict(await _resolved(files, context), context, configuration)
        return Login(configuration)
    except TimeoutError as error:
        raise SettingsError(f"kubeconfig {named}: its credential plugin took {_LOGIN_SECONDS} s") from error
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        line = f", at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise SettingsError(f"kubeconfig {named} is not valid YAML{line}") from error
    except (config.ConfigException, OSError, ValueError) as error:
        raise SettingsError(f"kubeconfig {named}: {' '.join(str(error).split())}") from error
    except (TypeError, LookupError, AttributeError) as error:
        raise SettingsError(f"kubeconfig {named} is not shaped like a kubeconfig") from error


def context_namespace(paths: Sequence[Path], context: str = "") -> str:
    """Return the namespace of the named or current context, or `default` if it has none, as kubectl does.

    Call `from_files` first: it reports what is wrong with a kubeconfig.
    """
    files = _read(paths)
    chosen = _content(_entry_named(files, "context", context or _current_context(files)), "context")
    return str(chosen.get("namespace") or "default")


def _current_context(files: dict[Path, _Entry]) -> str:
    names = (str(content.get("current-context") or "") for content in files.values())
    return next(filter(None, names), "")


def _read(paths: Sequence[Path]) -> dict[Path, _Entry]:
    if not (present := [path for path in paths if path.exists()]):
        raise SettingsError(f"there is no kubeconfig at {' or '.join(map(str, paths))}")
    return {path: content for path in present if (content := yaml.safe_load(path.read_bytes()))}


async def _resolved(files: dict[Path, _Entry], context: str) -> _Entry:
    """Return a kubeconfig with only that context, absolute paths, and credentials that are ready to use.

    The library differs from kubectl in how it merges files, runs plugins and renews tokens, so it is given
    nothing of the kind to do.
    """
    contexts = _entry_named(files, "context", context)
    chosen = _content(contexts, "context")
    clusters = _entry_named(files, "cluster", chosen.get("cluster"))
    users = _entry_named(files, "user", chosen.get("user"))
    cluster, user = _content(clusters, "cluster"), _content(users, "user")
    # The library would pass over these in silence, and so act as someone else or go another way.
    if user.keys() & {"as", "as-uid", "as-groups", "as-user-extra"}:
        raise ValueError("impersonation is not supported")
    if str(cluster.get("proxy-url")).startswith("socks"):
        raise ValueError("a SOCKS proxy is not supported")
    if (user.get("auth-provider") or {}).get("name") == "oidc":
        user["token"] = _unexpired_id_token(user.pop("auth-provider").get("config") or {})
    if plugin := user.pop("exec", None):
        user |= await exec_plugin.credentials(plugin, cluster)
    return {"contexts": contexts, "clusters": clusters, "users": users}


def _entry_named(files: dict[Path, _Entry], kind: str, name: object) -> list[_Entry]:
    """Return a list of the first entry with that name, if any, with paths resolved from its file's folder."""
    for path, content in files.items():
        for entry in content.get(f"{kind}s") or ():
            if entry["name"] == name:
                _make_absolute(entry.get(kind) or {}, path.absolute().parent)
                return [entry]
    return []


def _content(entries: list[_Entry], kind: str) -> _Entry:
    return next((entry.get(kind) or {} for entry in entries), {})


def _make_absolute(content: _Entry, folder: Path) -> None:
    for key in _FILE_KEYS:
        if content.get(key):
            content[key] = str(folder / content[key])
    # A command without a slash is looked up on PATH.
    if "/" in (plugin := content.get("exec") or {}).get("command", ""):
        plugin["command"] = str(folder / plugin["command"])


def _unexpired_id_token(provider: _Entry) -> str:
    """Return the token of `auth-provider: oidc`, or raise `ValueError` if it is missing or has expired.

    It is never renewed here. A provider may accept each refresh token only once, so using one would spoil the
    one that kubectl saved.
    """
    renew = "run any kubectl command to renew it, such as `kubectl version`"
    if not (token := str(provider.get("id-token") or "")):
        raise ValueError(f"its OIDC user has no id-token; {renew}")
    try:
        _, payload, _ = token.split(".")
        claims = msgspec.json.decode(base64.urlsafe_b64decode(f"{payload}=="), type=_TokenClaims)
    except ValueError as error:
        raise ValueError("its OIDC id-token is not a JSON Web Token") from error
    if claims.exp is not None and claims.exp <= time.time():
        raise ValueError(f"its OIDC id-token has expired; {renew}")
    return token
