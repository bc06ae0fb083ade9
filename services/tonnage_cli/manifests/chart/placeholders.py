"""Stands in for what only Helm knows, such as the release's namespace."""

from typing import Any


def placeholder(name: str) -> Any:
    """Return `${name}`, which the chart's "tonnage.fill" replaces by a value.

    The result is typed `Any` because a placeholder can stand for a list, a mapping or a number, as well as
    for text or a part of a text.
    """
    return f"${{{name}}}"
