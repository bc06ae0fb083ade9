"""The files that give the bundled NATS servers their passwords. A server reloads them without a restart."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

ROUTE_USER = "route"


def files(passwords: Mapping[str, str], routes: Sequence[str]) -> dict[str, str]:
    """Return the text of `users.conf` and `routes.conf`, by name.

    `users.conf` defines the variables of accounts.conf, and `routes.conf` goes in the `cluster` block.
    """
    users = {user: password for user, password in passwords.items() if user != ROUTE_USER}
    route = passwords[ROUTE_USER]
    urls = (_string(f"nats-route://{ROUTE_USER}:{quote(route, safe='')}@{address}") for address in routes)
    return {
        "users.conf": "".join(f"PASSWORD_{user.upper()}: {_string(users[user])}\n" for user in sorted(users)),
        "routes.conf": (
            f"authorization {{user: {ROUTE_USER}, password: {_string(route)}}}\nroutes: [{', '.join(urls)}]\n"
        ),
    }


def _string(text: str) -> str:
    """Return the text quoted for NATS, so that a password that someone chose stays text whatever it holds."""
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in text.encode()) + '"'
