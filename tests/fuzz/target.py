"""A target is a function of bytes that asserts what must hold for any of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import msgspec

from tonnage.model.errors import Invalid

_FOUND = {}


@dataclass(frozen=True)
class Target:
    name: str
    check: Callable[[bytes], object]
    seeds: Sequence[bytes]  # each of which is accepted
    words: Sequence[bytes]
    refusal: type[Exception] | tuple[type[Exception], ...]

    def accepts(self, data):
        """Any error but the target's own refusal is a finding, and so is a refusal that cannot be sent."""
        try:
            self.check(data)
        except self.refusal as error:
            assert 0 < len(str(error).encode()) < 10_000, str(error)[:200]  # noqa: PT017
            return False
        return True


def target(*seeds, words="", refusal=Invalid):
    """A seed is bytes, text, or a value to be written as JSON. `words` are divided by spaces."""

    def register(check):
        name = check.__name__
        _FOUND[name] = Target(name, check, list(map(as_bytes, seeds)), words.encode().split(), refusal)
        return check

    return register


def all_targets():
    for path in sorted((Path(__file__).parent / "targets").glob("*.py")):
        import_module(f"tests.fuzz.targets.{path.stem}")
    return _FOUND


def as_bytes(value):
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, bytes) else msgspec.json.encode(value)


def as_text(data):
    """As the API server hands on an annotation."""
    return data.decode(errors="replace")


def lines_of(pairs):
    """Keys and values without the escapes of JSON, which would hide a value's own syntax from mutation."""
    return "".join(f"{key} {value}\n" for key, value in pairs.items())


def pairs_in(data):
    return dict(line.partition(" ")[::2] for line in as_text(data).split("\n") if line)


def received(data, kind):
    """As `read_json` and the NATS endpoints decode a request."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise Invalid(ascii(str(error))[:1000]) from error


def check_travels(value, kind, most=700 << 10):
    """It arrives as it was sent, and leaves room in a message for a full batch or page before it."""
    sent = msgspec.json.encode(value)
    assert len(sent) <= most
    assert msgspec.json.decode(sent, type=kind) == value
