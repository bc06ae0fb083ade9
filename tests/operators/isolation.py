"""Runs a program in namespaces of its own, for what its flags cannot change. None of this needs root."""

import fcntl
import os
import select
import socket
import struct
import sys
import threading
from contextlib import contextmanager, suppress

UNSHARE = ["unshare", "--user", "--map-root-user"]
LOOPBACK = "127.0.0.1"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def with_own_etc(folder):
    """The start of a command line whose program sees the folder as /etc."""
    return [*UNSHARE, "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', folder]


@contextmanager
def own_network(port, meeting_place):
    """Yields the start of a command line whose program reaches only that port of loopback.

    Nothing can reach the program. It opens a listener on the port in its own network, and hands that over
    through the Unix socket `meeting_place`. This process then relays each connection.
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox:
        inbox.bind(str(meeting_place))
        stop, stopped = socket.socketpair()
        relay = threading.Thread(target=_relay, args=(inbox, port, stopped))
        relay.start()
        try:
            yield [*UNSHARE, "--net", sys.executable, "-P", __file__, meeting_place, str(port)]
        finally:
            stop.close()
            relay.join()
            stopped.close()


def _relay(inbox, port, stopped):
    if stopped in select.select([inbox, stopped], [], [])[0]:
        return
    _, (descriptor,), _, _ = socket.recv_fds(inbox, 1, 1)
    with socket.socket(fileno=descriptor) as listener:
        while stopped not in select.select([listener, stopped], [], [])[0]:
            threading.Thread(target=_join, args=(listener.accept()[0], port), daemon=True).start()


def _join(inner, port):
    with suppress(OSError), inner, socket.create_connection((LOOPBACK, port)) as outer:
        while True:
            source = select.select([inner, outer], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            (outer if source is inner else inner).sendall(data)


def _enter(meeting_place, port, *command):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as outbox:
        fcntl.ioctl(outbox, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        outbox.connect(meeting_place)
        with socket.create_server((LOOPBACK, int(port))) as listener:
            socket.send_fds(outbox, [b"."], [listener.fileno()])
    os.execv(command[0], command)


if __name__ == "__main__":
    _enter(*sys.argv[1:])
