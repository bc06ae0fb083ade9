"""Marks RBAC rules and webhook entries that exist only under certain settings.

A condition is data, so that the chart can apply it to an installation's values. `select` here and
"tonnage.select" in the chart's _generated.tpl are the two readers.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from tonnage.runtime.settings import Settings
from tonnage_cli.manifests import Manifest

Condition = Sequence[Mapping[str, str | bool]]
"""Alternatives, of which one must hold. Each maps `section.key` to a value that the setting is or lists."""

WITH_QUEUES: Condition = [{"queues.enabled": True}]
# As `Settings.evicts`.
WITH_EVICTION: Condition = [{"preemption.enabled": True}, *WITH_QUEUES]

_ONLY_IF, _UNLESS = "onlyIf", "unless"


def only_if(condition: Condition, *items: Manifest) -> list[Manifest]:
    """Mark the items to be kept only where the condition holds."""
    return [{_ONLY_IF: condition} | item for item in items]


def unless(condition: Condition, *items: Manifest) -> list[Manifest]:
    """Mark the items to be left out where the condition holds."""
    return [{_UNLESS: condition} | item for item in items]


def select(items: Iterable[Manifest], settings: Settings) -> list[Manifest]:
    """Return the items that apply under the settings, without their marks."""
    sections = msgspec.to_builtins(settings)
    return [
        {key: value for key, value in item.items() if key not in (_ONLY_IF, _UNLESS)}
        for item in items
        if (_ONLY_IF not in item or _holds(item[_ONLY_IF], sections))
        and not _holds(item.get(_UNLESS, ()), sections)
    ]


def _holds(condition: Condition, sections: Mapping[str, Any]) -> bool:
    def matches(path: str, wanted: str | bool) -> bool:
        section, key = path.split(".")
        value = sections[section][key]
        return wanted in value if isinstance(value, list | tuple) else bool(wanted == value)

    return any(all(matches(*entry) for entry in alternative.items()) for alternative in condition)
