"""YAML as a tree of text that remembers its lines.

Nothing is read as a number or a boolean, so the nodes `0101` and `no` keep their names.
"""

from dataclasses import dataclass, field

import yaml

from tonnage.model.errors import Invalid, no_break_hint, quoted

_MAX_DEPTH = 16


@dataclass(slots=True)
class YamlValue:
    """A text, list, mapping or empty value, with the line on which it starts."""

    line: int
    value: "str | list[YamlValue] | dict[str, YamlValue] | None"

    def error_here(self, problem: str) -> Invalid:
        """Return the error that reports `problem` at this value's line."""
        return Invalid(f"line {self.line}: {problem}")

    def text(self, what: str) -> str:
        """Return the value as text, or raise `Invalid` that calls it `what`."""
        if isinstance(self.value, list):
            raise self.error_here(
                f"{what} must be text, not a list; put quotes around text that starts with ["
            )
        if isinstance(self.value, dict):
            raise self.error_here(f"{what} must be text, not a mapping")
        return (self.value or "").strip()

    def items(self, what: str) -> "list[YamlValue]":
        """Return the value as a list, or raise `Invalid` that calls it `what`."""
        if isinstance(self.value, str | dict):
            raise self.error_here(f"{what} must be a list")
        return self.value or []

    def entries(self, what: str) -> "dict[str, YamlValue]":
        """Return the value as a mapping, or raise `Invalid` that calls it `what`."""
        if isinstance(self.value, str | list):
            raise self.error_here(f"{what} must hold `key: value` lines")
        return self.value or {}


@dataclass(slots=True)
class _OpenCollection:
    item: YamlValue
    anchor: str | None
    size_before: int
    children: list[YamlValue] = field(default_factory=list)


def read_document(content: bytes, max_items: int) -> YamlValue:
    """Return the one document in `content`, or raise `Invalid` that names the line at fault.

    An alias counts towards `max_items` for all that it stands for, so a small file cannot unfold into a huge
    one.
    """
    try:
        documents = [item for item in _Builder(max_items).build(content) if item.value is not None]
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise Invalid(f"line {line}: it is not UTF-8 text: {error.reason}") from error
    except UnicodeDecodeError as error:
        raise Invalid("a tag has % escapes that are not UTF-8") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise Invalid(f"line {line}: {problem}{no_break_hint(content)}") from error
    if len(documents) > 1:
        raise documents[1].error_here("a second YAML document begins here, and a file may hold one")
    return documents[0] if documents else YamlValue(1, None)


class _Builder:
    def __init__(self, max_items: int) -> None:
        self._max_items = max_items
        self._size = 0
        self._anchors: dict[str | None, tuple[YamlValue, int]] = {}
        self._stack = [_OpenCollection(YamlValue(1, None), None, 0)]

    def build(self, content: bytes) -> list[YamlValue]:
        for event in yaml.parse(content, yaml.CBaseLoader):
            here = YamlValue(event.start_mark.line + 1 if event.start_mark else 1, None)
            if isinstance(event, yaml.ScalarEvent):
                here.value = None if not event.style and event.value in ("", "~", "null") else event.value
                self._add(here, event.anchor, 1, 1)
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in self._anchors:
                    raise here.error_here(f"the alias {quoted(event.anchor)} has no anchor")
                item, size = self._anchors[event.anchor]
                self._add(item, None, size, size)
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(self._stack) > _MAX_DEPTH:
                    raise here.error_here(f"it is nested more than {_MAX_DEPTH} deep")
                here.value = {} if isinstance(event, yaml.MappingStartEvent) else []
                self._stack.append(_OpenCollection(here, event.anchor, self._size))
            elif isinstance(event, yaml.CollectionEndEvent):
                done = self._stack.pop()
                done.item.value = _mapping(done.children) if done.item.value == {} else done.children
                self._add(done.item, done.anchor, self._size - done.size_before + 1, 1)
        return self._stack[0].children

    def _add(self, item: YamlValue, anchor: str | None, size: int, new: int) -> None:
        self._size += new
        if self._size > self._max_items:
            raise item.error_here(f"it passes the limit of {self._max_items} values")
        if anchor:
            self._anchors[anchor] = item, size
        self._stack[-1].children.append(item)


def _mapping(children: list[YamlValue]) -> dict[str, YamlValue]:
    written: dict[str, YamlValue] = {}
    merged: dict[str, YamlValue] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a key")
        if name == "<<":
            for source in value.value if isinstance(value.value, list) else [value]:
                merged = source.entries("<<") | merged
        elif name in written:
            raise key.error_here(f"{quoted(name)} is set twice")
        else:
            written[name] = YamlValue(key.line, value.value)
    return merged | written
