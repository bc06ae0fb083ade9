"""Pins: records of what Tonnage sends, stores and prints, which other programs and releases rely on.

A test here fails when the code no longer matches its record in `records/`. If the change is meant, run

    PIN=record .venv/bin/pytest tests/pins

then read `git diff tests/pins/records`, and list the change in CHANGELOG.md.
"""

import json
import os
from pathlib import Path

RECORDS = Path(__file__).parent / "records"
_WIDTH = 110


def check_record(name, text):
    """Fail unless `text` equals the record called `name`. With PIN=record, replace the record first."""
    if os.environ.get("PIN") == "record":
        (RECORDS / name).write_text(text)
    assert text == (RECORDS / name).read_text(), f"{name} has changed; see tests/pins/pinning.py"


def read_record(name):
    """Return the content of a JSON record."""
    return json.loads((RECORDS / name).read_text())


def as_json(value, indent=""):
    """Return `value` as JSON, with each object or list on one line if it fits."""
    line, inner = json.dumps(value), indent + " "
    if len(indent + line) > _WIDTH and isinstance(value, dict):
        entries = (f"{inner}{json.dumps(key)}: {as_json(item, inner)}" for key, item in value.items())
        line = "{\n" + ",\n".join(entries) + f"\n{indent}}}"
    elif len(indent + line) > _WIDTH and isinstance(value, list):
        line = "[\n" + ",\n".join(inner + as_json(item, inner) for item in value) + f"\n{indent}]"
    return line if indent else line + "\n"
