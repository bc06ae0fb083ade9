"""Where the API server is and who we are: a pod's account, or kubeconfig files read by kubectl's rules."""

import asyncio
import os
import ssl
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from kubernetes_asyncio import client, config

from tonnage.runtime.settings import SettingsError

# A credential plugin may wait for someone to log in.
_LOGIN_SECONDS = 120


class Login:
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
        # In a pod, this reads the token's file again once a minute. Failing that, the last one may do.
        with suppress(config.ConfigException, OSError):
            await self.configuration.get_api_key_with_prefix("BearerToken")
        return str(self.configuration.api_key.get("BearerToken", "")).strip()


async def from_pod() -> Login:
    configuration = client.Configuration()
    try:
        config.load_incluster_config(client_configuration=configuration)
        return Login(configuration)
    except (config.ConfigException, OSError) as error:
        raise SettingsError(f"it is unset and this is not a pod: {error}") from error


async def from_files(paths: Sequence[Path], context: str = "") -> Login:
    """Missing and empty files are passed over."""
    named, configuration = os.pathsep.join(map(str, paths)), client.Configuration()
    try:
        files = _read(paths)
        # The library would take the last file's current context, and kubectl takes the first's.
        contexts = (str(content.get("current-context") or "") for content in files.values())
        if not (context := context or next(filter(None, contexts), "")):
            raise SettingsError(f"kubeconfig {named} has no current context; choose one with --context")
        if problem := _unsupported(list(files.values()), context):
            raise SettingsError(f"kubeconfig {named}: {problem}")
        async with asyncio.timeout(_LOGIN_SECONDS):
            await config.load_kube_config(
                os.pathsep.join(map(str, files)), context, configuration, persist_config=False
            )
        return Login(configuration)
    except TimeoutError as error:
        raise SettingsError(f"kubeconfig {named}: its credential plugin took {_LOGIN_SECONDS} s") from error
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        line = f", at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise SettingsError(f"kubeconfig {named} is not valid YAML{line}") from error
    except config.ConfigException as error:
        raise SettingsError(f"kubeconfig {named}: {_without_contents(str(error))}") from error
    except (OSError, ValueError) as error:
        raise SettingsError(f"kubeconfig {named}: {error}") from error
    except (TypeError, LookupError, AttributeError) as error:
        raise SettingsError(f"kubeconfig {named} is not shaped like a kubeconfig") from error


def _read(paths: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    if not (present := [path for path in paths if path.exists()]):
        raise SettingsError(f"there is no kubeconfig at {' or '.join(map(str, paths))}")
    return {path: content for path in present if (content := yaml.safe_load(path.read_bytes()))}


def _unsupported(files: Sequence[dict[str, Any]], context: str) -> str:
    """What the library would pass over in silence, and so act as someone else or go another way."""

    def entry(kind: str, name: object) -> dict[str, Any]:
        entries = (each for file in files for each in file.get(f"{kind}s") or () if each["name"] == name)
        return next((each.get(kind) or {} for each in entries), {})

    chosen = entry("context", context)
    if entry("user", chosen.get("user")).keys() & {"as", "as-uid", "as-groups", "as-user-extra"}:
        return "impersonation is not supported"
    if str(entry("cluster", chosen.get("cluster")).get("proxy-url")).startswith("socks"):
        return "a SOCKS proxy is not supported"
    return ""


def _without_contents(message: str) -> str:
    """The library names an entry by printing all of it, credentials included."""
    return message.partition(" in ")[0] if "/{" in message else " ".join(message.split())
