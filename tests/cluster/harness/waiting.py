"""How long the cluster's tests wait. The limit only ends a hang, so it suits a busy machine."""

import asyncio
import inspect
import time

PATIENCE_SECONDS = 300
# Each look costs CPU time that the cluster needs.
_PAUSE_SECONDS = 0.5


def wait_until(what, check):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not check():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(_PAUSE_SECONDS)


async def until(what, check, seconds=PATIENCE_SECONDS):
    """The first true answer from `check`. It may also fail an assertion, which is raised if time runs out."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            answer = check()
            answer = await answer if inspect.isawaitable(answer) else answer
            assert answer
            return answer
        except AssertionError as error:
            if time.monotonic() > deadline:
                raise AssertionError(f"waited {seconds} s in vain for {what}: {error}") from error
        await asyncio.sleep(_PAUSE_SECONDS)
