"""Reads a container's amounts of extended resources."""

import math
from fractions import Fraction
from functools import lru_cache

from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Container
from tonnage.model.quantity import parse_quantity


def stated_amount(container: Container, resource: str) -> str | int | None:
    """The container's limit of a resource, else its request."""
    resources = container.resources
    return resources.limits[resource] if resource in resources.limits else resources.requests.get(resource)


def names_resource(container: Container, resource: str) -> bool:
    return stated_amount(container, resource) is not None


def quantity_or_none(text: str | int) -> Fraction | None:
    try:
        return parse_quantity(text)
    except Invalid:
        return None


def read_amount(container: Container, resource: str, most: int, *, clamp: bool = False, unit: int = 0) -> int:
    """0 if the container does not name it. For memory, `unit` is how many MiB count as 1."""
    if (text := stated_amount(container, resource)) is None:
        return 0
    if (whole := _whole(text)) is not None and whole <= most:
        return whole
    value = quantity_or_none(text)
    if clamp:
        return most if value is None else min(max(math.ceil(value), 0), most)
    raise invalid_amount(
        container, resource, f"a whole number from 0 to {most}{_unit_hint(value, unit, most)}"
    )


def invalid_amount(container: Container, resource: str, wanted: str) -> Invalid:
    text = quoted(stated_amount(container, resource))
    return Invalid(f"container {container.name}: {resource} is {text}, not {wanted}")


@lru_cache(maxsize=4096)
def _whole(text: str | int) -> int | None:
    value = quantity_or_none(text)
    return value.numerator if value is not None and value.denominator == 1 and value >= 0 else None


def _unit_hint(value: Fraction | None, unit: int, most: int) -> str:
    if not unit:
        return ""
    hint = "; the unit is MiB" if unit == 1 else f"; the unit is {unit} MiB"
    if value is not None and 1 <= (units := value / (unit << 20)) <= most:
        hint += f", not bytes, so write {math.ceil(units)}"
    return hint
