"""Reads who a caller is from the headers that the API server adds as a front proxy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

import msgspec

_SERVICE_ACCOUNT = "system:serviceaccount:"


@dataclass(frozen=True)
class Caller:
    """A user whom the API server has authenticated."""

    name: str
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: tuple[tuple[str, str], ...] = ()  # a key may repeat

    @property
    def party(self) -> str:
        """Whose share of the view its requests take.

        A tenant can make any number of service accounts, so those of one namespace count as one.
        """
        return self.name.rpartition(":")[0] if self.name.startswith(_SERVICE_ACCOUNT) else self.name

    def extra_values(self, key: str) -> list[str]:
        """Return the values of one key of the user's extras."""
        return [value for each, value in self.extra if each == key]


@dataclass(frozen=True)
class ProxyRules:
    """How the API server proves itself, and in which headers it names the user. Those are in lower case."""

    ca: str = ""
    names: tuple[str, ...] = ()  # of its certificate; with none, any that the CA has signed will do
    user_headers: tuple[str, ...] = ()
    uid_headers: tuple[str, ...] = ()
    group_headers: tuple[str, ...] = ()
    extra_prefixes: tuple[str, ...] = ()

    def allows(self, common_name: str) -> bool:
        """Return whether a certificate that the CA has signed for this name is the API server's."""
        return not self.names or common_name in self.names

    def caller(self, headers: Iterable[tuple[str, str]]) -> Caller | None:
        """Return the user that the API server's headers name, if they name one."""
        given = [(key.lower(), value) for key, value in headers]

        def values(keys: tuple[str, ...]) -> list[str]:
            return [value for wanted in keys for key, value in given if key == wanted and value]

        if not (names := values(self.user_headers)):
            return None
        extra = tuple(
            (unquote(key.removeprefix(prefix)), value)
            for prefix in self.extra_prefixes
            for key, value in given
            if key.startswith(prefix)
        )
        uid = next(iter(values(self.uid_headers)), "")
        return Caller(names[0], uid, tuple(values(self.group_headers)), extra)


def read_rules(data: Mapping[str, str]) -> ProxyRules:
    """Return the rules in the ConfigMap `extension-apiserver-authentication`, or raise `ValueError`."""

    def texts(key: str) -> tuple[str, ...]:
        return (
            msgspec.json.decode(data.get(f"requestheader-{key}") or "[]", type=tuple[str, ...] | None) or ()
        )

    def headers(key: str) -> tuple[str, ...]:
        return tuple(text.strip().lower() for text in texts(key))

    return ProxyRules(
        data.get("requestheader-client-ca-file", ""),
        texts("allowed-names"),
        headers("username-headers"),
        headers("uid-headers"),
        headers("group-headers"),
        headers("extra-headers-prefix"),
    )
