"""Looks up a NATS server's name, and keeps the last answer for when DNS gives none.

A lost node may take a DNS replica with it as well as NATS. Most lookups then hang until Kubernetes notices,
although the Service's address has not changed.
"""

import asyncio
import socket
import threading

from tonnage.runtime.threads import in_thread

_FIRST_SECONDS = 2.0
_AGAIN_SECONDS = 0.5

# For the whole process, since each of a writer's terms has a new client.
_last_answers: dict[str, list[str]] = {}
# A lookup cannot be cancelled, and its thread may be held for half a minute.
_threads = threading.BoundedSemaphore(8)


async def addresses_of(host: str) -> list[str]:
    """Return the host's IP addresses, or the last answer if DNS is slow or away.

    Raises `OSError` if DNS says that there is no such name, or has never answered.
    """

    def look_up() -> None:
        try:
            answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            _last_answers[host] = [str(address[0]) for *_, address in answers]
        finally:
            _threads.release()

    try:
        if _threads.acquire(blocking=False):
            async with asyncio.timeout(_AGAIN_SECONDS if host in _last_answers else _FIRST_SECONDS):
                await in_thread(look_up, "dns")
    except TimeoutError:
        pass
    except socket.gaierror as error:
        if error.errno != socket.EAI_AGAIN:
            raise
    if host not in _last_answers:
        raise OSError(f"DNS does not answer for {host}")
    return _last_answers[host]
