import asyncio
import inspect


async def until(check, seconds=90):
    """The first true answer from `check`. It may also fail an assertion, which is raised if time runs out."""
    deadline, pause = asyncio.get_running_loop().time() + seconds, 0.02
    while True:
        try:
            answer = check()
            answer = await answer if inspect.isawaitable(answer) else answer
            assert answer, f"still {answer!r} after {seconds} s"
            return answer
        except AssertionError:
            if asyncio.get_running_loop().time() > deadline:
                raise
        await asyncio.sleep(pause)
        pause = min(1.3 * pause, 0.15)
