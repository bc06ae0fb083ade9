"""Every rule, in the order in which they are tried."""

from tests.comparison.model import Difference, Step
from tests.comparison.rules import admission, formats, placement, topology, vendors
from tests.comparison.rules.rule import Rule

RULES = [
    value
    for module in (admission, formats, placement, topology, vendors)
    for value in vars(module).values()
    if isinstance(value, Rule)
]


def explain(step: Step, difference: Difference) -> Rule | None:
    return next(
        (rule for rule in RULES if difference.kind in rule.kinds and rule.check(step, difference)), None
    )
