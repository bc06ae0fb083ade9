"""A rule explains one deliberate difference, and only where its cause is present."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.comparison.model import Difference, Step

Check = Callable[[Step, Difference], bool]


@dataclass(frozen=True)
class Rule:
    name: str
    reason: str
    kinds: tuple[str, ...]
    check: Check


def rule(reason: str, *kinds: str) -> Callable[[Check], Rule]:
    return lambda check: Rule(check.__name__.replace("_", "-"), reason, kinds, check)
