"""The files and commands that the operator has allowed. A request can name nothing else."""

import asyncio
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core.report import PassFailed

_COMMAND_SECONDS = 120


def read_from(folder: str, name: str, limit: int) -> bytes:
    """Return the content of a file in the models folder, or raise `Invalid`.

    A relative path that is not in the folder is tried by its last part, as Topograph's payloads need.
    """
    wanted = PurePosixPath(name)
    if not folder:
        raise Invalid("no files can be read until topology.modelsDir is set")
    if wanted.is_absolute() or ".." in wanted.parts:
        raise Invalid("it must be in the models folder")
    try:
        root = Path(folder).resolve()
        path = next((p.resolve() for p in (root / wanted, root / wanted.name) if p.is_file()), None)
        # A link may lead elsewhere in the folder, as in a mounted ConfigMap, but not out of it.
        if path is None or not path.is_relative_to(root):
            raise Invalid("there is no such file in the models folder")
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise Invalid(f"it cannot be read: {error.strerror}") from error
    if len(content) > limit:
        raise Invalid(f"it is larger than the limit of {limit >> 20} MiB")
    return content


def replace_file(path: Path, text: str) -> None:
    """Replace a file's text atomically, so that readers see the old text or the new, never a part."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text, encoding="utf-8")
    with suppress(FileNotFoundError):
        shutil.copymode(path, draft)
    draft.replace(path)


async def run_command(command: Sequence[str], limit: int) -> bytes:
    """Run a command and return its standard output, or raise `PassFailed`.

    The command and its children end with the call, however that ends.
    """
    starting = asyncio.ensure_future(
        asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE, start_new_session=True
        )
    )
    try:
        async with asyncio.timeout(_COMMAND_SECONDS):
            # Cancelled halfway, a start kills the command and leaves its children.
            return await _output(await asyncio.shield(starting), quoted(command[0]), limit)
    except TimeoutError:
        raise PassFailed(504, f"{quoted(command[0])} did not end in {_COMMAND_SECONDS} s") from None
    except OSError as error:
        raise PassFailed(502, f"{quoted(command[0])} cannot be run: {error.strerror}") from error
    finally:
        # One that cannot be started or killed must not hold up a shutdown.
        with suppress(OSError):
            async with asyncio.timeout(5):
                process = await starting
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.communicate()  # This closes its pipe.


async def _output(process: asyncio.subprocess.Process, name: str, limit: int) -> bytes:
    output = bytearray()
    while process.stdout and (chunk := await process.stdout.read(1 << 16)):
        output += chunk
        if len(output) > limit:
            raise PassFailed(502, f"{name} printed more than {limit >> 20} MiB")
    if status := await process.wait():
        raise PassFailed(502, f"{name} exited with status {status}; see the service's log")
    return bytes(output)
