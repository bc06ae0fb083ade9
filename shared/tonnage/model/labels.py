"""Kubernetes' label selectors."""

import re
from collections.abc import Iterable, Mapping

from tonnage.model.full_objects import LabelSelector, Requirement

Labels = Mapping[str, str]
# All of them must hold, so an empty one selects everything.
Requirements = tuple[Requirement, ...]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


def requirements_of(selector: LabelSelector) -> Requirements:
    """Return a selector as a tuple of requirements, which can be hashed."""
    equal = (Requirement(key, "In", (value,)) for key, value in sorted(selector.match_labels.items()))
    return (*equal, *selector.match_expressions)


def selects(requirements: Iterable[Requirement], labels: Labels) -> bool:
    """Return whether labels meet all the requirements."""
    return all(_holds(requirement, labels) for requirement in requirements)


def _holds(requirement: Requirement, labels: Labels) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator, requirement.values:
        case "In", values:
            return value in values
        case "NotIn", values:
            return value not in values
        case "Exists", _:
            return value is not None
        case "DoesNotExist", _:
            return value is None
        case "Gt" | "Lt" as operator, [bound] if value and all(map(_INTEGER.fullmatch, (value, bound))):
            return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    return False
