"""The annotations that tell a simulated pod how to behave, since it has no program to decide that."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tonnage.model.devices import MAX_MEMORY
from tonnage.model.errors import Invalid, quoted

_PREFIX = "tonnage.io/simulated-"
HOLD = f"{_PREFIX}hold"
RUN_SECONDS = f"{_PREFIX}run-seconds"
EXIT_CODE = f"{_PREFIX}exit-code"
READY_SECONDS = f"{_PREFIX}ready-seconds"
USE = f"{_PREFIX}use"

_KEYS = RUN_SECONDS, EXIT_CODE, READY_SECONDS, HOLD, USE
_MAX_SECONDS = 365 * 24 * 3600
# The most that each item of the use may be.
_USE_ITEMS = {
    "memory": MAX_MEMORY,
    "cores": 100,
    "idle": _MAX_SECONDS,
    "peak-memory": MAX_MEMORY,
    "peak-cores": 100,
    "observed": _MAX_SECONDS,
}


@dataclass(frozen=True)
class Script:
    """What a pod's app containers do. Times count from each start of the containers."""

    ready_seconds: int = 0
    run_seconds: int | None = None
    exit_code: int = 0


@dataclass(frozen=True)
class StatedUse:
    """What a pod uses of each of its slices, in MiB and percent of a card, and what it has used before."""

    memory: int
    cores: int | None = None  # None if they are not measured
    idle: int = 0  # the seconds for which it has been idle already
    peak_memory: int = 0
    peak_cores: int | None = None
    observed: int = 0  # the seconds that the peaks cover already


def read_script(annotations: Mapping[str, str]) -> Script:
    """Return the script that a pod's author wrote, or raise `Invalid` that names the annotation at fault."""
    for key in annotations:
        if key.startswith(_PREFIX) and key not in _KEYS:
            raise Invalid(f"the annotation {quoted(key)} is unknown; choose from {', '.join(_KEYS)}")
    if annotations.get(HOLD, "init") not in ("init", "terminating"):
        raise Invalid(f"{HOLD} must be init or terminating, not {quoted(annotations[HOLD])}")
    if EXIT_CODE in annotations and RUN_SECONDS not in annotations:
        raise Invalid(f"{EXIT_CODE} needs {RUN_SECONDS}, which says when the containers exit")
    if USE in annotations:
        read_use(annotations[USE])
    return Script(
        ready_seconds=_number(annotations, READY_SECONDS, _MAX_SECONDS) or 0,
        run_seconds=_number(annotations, RUN_SECONDS, _MAX_SECONDS),
        exit_code=_number(annotations, EXIT_CODE, 255) or 0,
    )


def read_use(text: str) -> StatedUse:
    """Return the use that a value such as `memory=4096,cores=35` states, or raise `Invalid`."""
    given: dict[str, int] = {}
    for item in text.split(","):
        name, _, value = item.strip().partition("=")
        if name not in _USE_ITEMS or name in given:
            raise Invalid(
                f"{USE} is written as memory=4096,cores=35, with each of {', '.join(_USE_ITEMS)} "
                f"at most once, so it cannot have {quoted(item)}"
            )
        given[name] = _whole_number(f"{name} in {USE}", value, _USE_ITEMS[name])
    if "memory" not in given:
        raise Invalid(f"{USE} needs memory, in MiB")
    if given.get("idle") and given.setdefault("cores", 0):
        raise Invalid(f"{USE} cannot have both idle and cores above 0")
    return StatedUse(**{name.replace("-", "_"): value for name, value in given.items()})


def _number(annotations: Mapping[str, str], key: str, most: int) -> int | None:
    if (text := annotations.get(key)) is None:
        return None
    return _whole_number(key, text, most)


def _whole_number(name: str, text: str, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text) or int(text) > most:
        raise Invalid(f"{name} must be a whole number from 0 to {most}, not {quoted(text)}")
    return int(text)
