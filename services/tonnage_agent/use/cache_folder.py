"""Reads and writes the cache file in one container's folder, whatever the container has put there.

The file is never mapped, since a truncation would then kill the agent. Nothing but a plain file with one name
is opened, and never through a link.
"""

import os
import stat
import struct
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from tonnage_agent.container import limits
from tonnage_agent.use.cache_format import Cache, ReadAt, Untrusted, find_layout, read_cache
from tonnage_agent.use.feedback import UNSUPERVISED, Feedback, next_recent_kernel

# HAMi-core leaves a few. Any beyond these are not looked at.
_MAX_ENTRIES = 64
_INT = struct.Struct("=i")


class CacheFolder:
    """One container's cache folder. Its methods touch the disk, so call them off the event loop."""

    def __init__(self, folder: Path, variables: Path) -> None:
        """`variables` is the agent's record of the container's variables. HAMi's plugin leaves none."""
        self._folder = folder
        self._variables = variables
        # Orders the last write of a stopping agent after any that is under way.
        self._writing = threading.Lock()
        self._closed = False

    def read(self, cards: Collection[str]) -> Cache | None:
        """Return what the file says of `cards`, or None if there is no file. Raises `Untrusted`."""
        try:
            for name in islice(self._names(), 1):
                with self._opened(name, os.O_RDONLY) as (file, size):
                    return read_cache(size, _reader(file), cards)
        except OSError as error:
            raise Untrusted(error.strerror or "it cannot be read") from error
        return None

    def tell(self, feedback: Feedback) -> None:
        """Write the feedback into the file. A file that cannot be trusted is left alone."""
        with self._writing, suppress(OSError):
            for name in islice(self._names(), 0 if self._closed else 1):
                self._write(name, feedback)

    def release(self, *, close: bool = False) -> None:
        """Let the container run within its limit, whichever file it uses. `close` ends all feedback."""
        self._closed |= close
        with self._writing, suppress(OSError):
            for name in self._names():
                self._write(name, UNSUPERVISED)

    def _names(self) -> Iterator[str]:
        """Yield the names of the cache files, starting with the one that the container should be using.

        A container that was allocated twice has two. Raises `OSError` if too many other files hide them.
        """
        if (given := self._given_name()) and os.path.lexists(self._folder / given):
            yield given
        found = []
        with suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in islice(entries, _MAX_ENTRIES):
                if entry.name.endswith(".cache") and entry.name != given:
                    with suppress(FileNotFoundError):
                        found.append((entry.stat(follow_symlinks=False).st_mtime_ns, entry.name))
            if not found and next(entries, None):
                raise OSError(0, f"its folder has over {_MAX_ENTRIES} files")
        yield from (name for _, name in sorted(found, reverse=True))

    def _given_name(self) -> str:
        with suppress(FileNotFoundError):
            for line in self._variables.read_text(errors="replace").splitlines():
                if line.startswith(f"{limits.CACHE}="):
                    return PurePosixPath(line.partition("=")[2]).name
        return ""

    def _write(self, name: str, feedback: Feedback) -> None:
        with suppress(OSError, Untrusted), self._opened(name, os.O_RDWR) as (file, size):
            layout = find_layout(size, _reader(file))
            switch, recent_kernel = (
                int.from_bytes(os.pread(file, _INT.size, offset), sys.byteorder, signed=True)
                for offset in (layout.switch, layout.recent_kernel)
            )
            for offset, old, new in (
                (layout.switch, switch, int(feedback.limited)),
                (layout.recent_kernel, recent_kernel, next_recent_kernel(recent_kernel, feedback)),
            ):
                if new != old:
                    os.pwrite(file, _INT.pack(new), offset)

    @contextmanager
    def _opened(self, name: str, access: int) -> Iterator[tuple[int, int]]:
        """Yield a descriptor of the file, and its size.

        Merely to open a device or a FIFO has effects, so the file is examined first, through a descriptor
        that opens nothing. That same file is then opened, whatever has taken its name since.
        """
        with ExitStack() as stack:
            stack.callback(os.close, found := os.open(self._folder / name, os.O_PATH | os.O_NOFOLLOW))
            about = os.fstat(found)
            if not stat.S_ISREG(about.st_mode) or about.st_nlink != 1:
                raise Untrusted("it is not a plain file with one name")
            # Without O_NONBLOCK, a lease that the container holds on the file would make this wait.
            stack.callback(os.close, file := os.open(f"/proc/self/fd/{found}", access | os.O_NONBLOCK))
            yield file, about.st_size


def _reader(file: int) -> ReadAt:
    return lambda offset, length: os.pread(file, length, offset)
