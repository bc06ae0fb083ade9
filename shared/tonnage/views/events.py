"""Which events a reader asks for, and what a tenant is shown of one."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec

# Their messages are made only from the event's own pod, gang or quota, in every release.
_OWN_BUSINESS = "claim.", "quota.", "pod.invalid.", "pod.reinitializing.", "pod.affected."
# For the events of a writer that did not yet set `tenantMessage`.
_WITHOUT_NAMES = {"pod.preempted": "the pod is evicted", "pod.preempting": "a pod is evicted for it"}
_SHOWN = "v", "event", "time", "namespace", "pod", "source", "uid", "node", "cards", "quota"


class EventKeys(msgspec.Struct, frozen=True, gc=False):
    """The fields of an event by which it is chosen."""

    event: str
    namespace: str = ""
    pod: str = ""
    node: str = ""


@dataclass(frozen=True)
class EventFilter:
    """Which events are wanted. An empty field matches every event."""

    pod: str = ""
    namespace: str = ""
    node: str = ""
    kind: str = ""

    def accepts(self, keys: EventKeys) -> bool:
        """Return whether an event matches."""
        return (
            self.namespace in ("", keys.namespace)
            and self.pod in ("", keys.pod)
            and (not self.node or (bool(keys.node) and fnmatchcase(keys.node, self.node)))
            and (not self.kind or f"{keys.event}.".startswith(f"{self.kind}."))
        )

    def match(self, content: bytes) -> dict[str, Any] | None:
        """Return all the fields of a matching event. Return None for any other message."""
        keys = read_keys(content)
        return read_fields(content) if keys and self.accepts(keys) else None


def read_keys(content: bytes) -> EventKeys | None:
    """Return an event's keys, or None if the message is no event."""
    try:
        return msgspec.json.decode(content, type=EventKeys)
    except (ValueError, RecursionError):
        return None


def read_fields(content: bytes) -> dict[str, Any] | None:
    """Return all of an event's fields, those of other releases too, or None if they cannot be read."""
    try:
        return msgspec.json.decode(content, type=dict[str, Any])
    except (ValueError, RecursionError):
        return None


def for_its_tenant(event: dict[str, Any]) -> dict[str, Any]:
    """Return an event as the tenant of its namespace may see it.

    A field or a kind of event that is added later is left out, or has no message, until it is listed here.
    """
    kind = event["event"]
    usual = event.get("message", "") if f"{kind}.".startswith(_OWN_BUSINESS) else _WITHOUT_NAMES.get(kind, "")
    return {key: event[key] for key in _SHOWN if key in event} | {
        "message": event.get("tenantMessage", usual)
    }
