"""Reads a container's amounts of extended resources."""

import math
from fractions import Fraction
from functools import lru_cache

from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Container
from tonnage.model.quantity import parse_quantity


def stated_amount(container: Container, resource: str) -> str | int | None:
    """Return the container's limit of a resource as written, or else its request, or else None."""
    resources = container.resources
    return resources.limits[resource] if resource in resources.limits else resources.requests.get(resource)


def names_resource(container: Container, resource: str) -> bool:
    """Return whether the container has a limit or a request for the resource, even one of 0."""
    return stated_amount(container, resource) is not None


def quantity_or_none(text: str | int) -> Fraction | None:
    """Return the value of a Kubernetes quantity, or None if the text is not one."""
    try:
        return parse_quantity(text)
    except Invalid:
        return None


def read_amount(
    container: Container, resource: str, maximum: int, *, clamp: bool = False, unit: int = 0
) -> int:
    """Return the container's amount of a resource as a whole number, or 0 if it does not name it.

    Anything but a whole number from 0 to `maximum` raises `Invalid`, or with `clamp` is rounded up and
    brought into that range. For memory, `unit` is how many MiB count as 1, so that the error can say what to
    write.
    """
    if (text := stated_amount(container, resource)) is None:
        return 0
    if (whole := _as_whole_number(text)) is not None and whole <= maximum:
        return whole
    value = quantity_or_none(text)
    if clamp:
        return maximum if value is None else min(max(math.ceil(value), 0), maximum)
    raise invalid_amount(
        container, resource, f"a whole number from 0 to {maximum}{_unit_hint(value, unit, maximum)}"
    )


def invalid_amount(container: Container, resource: str, expected: str) -> Invalid:
    """Return the error which says that the container's amount of a resource is not what is `expected`."""
    text = quoted(stated_amount(container, resource))
    return Invalid(f"container {container.name}: {resource} is {text}, not {expected}")


@lru_cache(maxsize=4096)
def _as_whole_number(text: str | int) -> int | None:
    value = quantity_or_none(text)
    return value.numerator if value is not None and value.denominator == 1 and value >= 0 else None


def _unit_hint(value: Fraction | None, unit: int, maximum: int) -> str:
    if not unit:
        return ""
    hint = "; the unit is MiB" if unit == 1 else f"; the unit is {unit} MiB"
    if value is not None and 1 <= (units := value / (unit << 20)) <= maximum:
        hint += f", not bytes, so write {math.ceil(units)}"
    return hint
