"""Compares two admitted pods, field by field."""

from collections.abc import Iterator

from tests.comparison.model import Difference, Json
from tests.comparison.pods import containers, quantity
from tests.comparison.vendors import SCHEDULER_NAMES


def patch_differences(peer: Json, ours: Json) -> Iterator[Difference]:
    theirs, mine = fields(peer), fields(ours)
    for path in sorted(theirs.keys() | mine.keys()):
        if theirs.get(path) != mine.get(path):
            yield Difference("patch", path, theirs.get(path), mine.get(path))


def fields(pod: Json) -> dict[str, object]:
    """A container's fields start with its position, init containers first. Empty values are left out."""
    spec = {key: value for key, value in pod["spec"].items() if key not in ("containers", "initContainers")}
    if spec.get("schedulerName") in SCHEDULER_NAMES:
        spec["schedulerName"] = "its own"
    found = dict(_leaves("metadata", pod["metadata"])) | dict(_leaves("spec", spec))
    for position, container in enumerate(containers(pod)):
        rest = dict(container)
        for kind, amounts in (rest.pop("resources", None) or {}).items():
            found |= {f"{position} {kind} {name}": float(quantity(value)) for name, value in amounts.items()}
        values: dict[str, list[object]] = {}
        for variable in rest.pop("env", None) or ():
            source = variable.get("valueFrom") or variable.get("value", "")
            values.setdefault(f"{position} env {variable['name']}", []).append(source)
        found |= values | dict(_leaves(str(position), rest))
    return found


def _leaves(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path} {key}", item)
    elif value:
        yield path, value
