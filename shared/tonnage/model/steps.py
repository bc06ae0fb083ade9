"""Long computations that pause often, so that pure code never holds up an event loop."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
# A computation that yields after every fit and returns a T. Its caller can serve others between steps.
Steps: TypeAlias = Generator[None, None, T]


def complete(steps: Steps[T]) -> T:
    """Run all the steps without pausing, and return the result."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
