"""The annotations that tell a simulated pod how to behave, since it has no program to decide that."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tonnage.model.errors import Invalid, quoted

_PREFIX = "tonnage.io/simulated-"
HOLD = f"{_PREFIX}hold"
RUN_SECONDS = f"{_PREFIX}run-seconds"
EXIT_CODE = f"{_PREFIX}exit-code"
READY_SECONDS = f"{_PREFIX}ready-seconds"

_KEYS = RUN_SECONDS, EXIT_CODE, READY_SECONDS, HOLD
_MAX_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class Script:
    """What a pod's app containers do. Times count from each start of the containers."""

    ready_seconds: int = 0
    run_seconds: int | None = None
    exit_code: int = 0


def read_script(annotations: Mapping[str, str]) -> Script:
    """Return the script that a pod's author wrote, or raise `Invalid` that names the annotation at fault."""
    for key in annotations:
        if key.startswith(_PREFIX) and key not in _KEYS:
            raise Invalid(f"the annotation {quoted(key)} is unknown; choose from {', '.join(_KEYS)}")
    if annotations.get(HOLD, "init") not in ("init", "terminating"):
        raise Invalid(f"{HOLD} must be init or terminating, not {quoted(annotations[HOLD])}")
    if EXIT_CODE in annotations and RUN_SECONDS not in annotations:
        raise Invalid(f"{EXIT_CODE} needs {RUN_SECONDS}, which says when the containers exit")
    return Script(
        ready_seconds=_number(annotations, READY_SECONDS, _MAX_SECONDS) or 0,
        run_seconds=_number(annotations, RUN_SECONDS, _MAX_SECONDS),
        exit_code=_number(annotations, EXIT_CODE, 255) or 0,
    )


def _number(annotations: Mapping[str, str], key: str, most: int) -> int | None:
    if (text := annotations.get(key)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,12}", text) or int(text) > most:
        raise Invalid(f"{key} must be a whole number from 0 to {most}, not {quoted(text)}")
    return int(text)
