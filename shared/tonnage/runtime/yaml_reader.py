"""Reads the YAML that users write or export, and says in plain words what is wrong with it, and where.

Every function here raises `SettingsError` with one line that names the file and, where it is known, the line.
"""

import re
from collections.abc import Hashable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from tonnage.model.errors import no_break_hint, quoted
from tonnage.runtime.errors import SettingsError

MAX_FILE_BYTES = 1 << 18
_MAX_VALUES = 500_000
_INDENTATION = "the indentation does not match the lines above, or a `-`, a colon or a quote is missing"
# Patterns for what PyYAML's two parsers say, each with the likely cause. The first that matches is used.
_CAUSES = {
    r"found character '\\t'|tab character": "YAML takes spaces here, not a tab",
    r"cannot start any token": "a value starts with a tab, `@`, `%` or a backquote; put such text in quotes",
    r"mapping values are not allowed": (
        "a colon and a space cannot come here; check the indentation, or put the text in quotes"
    ),
    r"entries are not allowed": "a list's `-` must start a line of its own",
    r"simple key": "a key lacks its colon, or the space after the colon",
    r"escape|hex": "a backslash within double quotes starts no valid escape; use single quotes",
    r"quoted scalar": "a quote is opened and never closed",
    r"flow sequence": "a list in `[ ]` lacks a comma or its closing bracket",
    r"flow mapping": "a mapping in `{ }` lacks a comma or its closing brace",
    r"flow node": "a `[` or `{` is never closed, or a value within it is missing",
    r"block (mapping|collection|node)|document start": _INDENTATION,
    r"block scalar": "the text after `|` or `>` must start on the next line, indented",
    r"alias|anchor": "`*` or `&` at the start of a value must refer to an anchor; put other text in quotes",
    r"constructor for the tag|tag": "a value starts with `!`, which makes it a tag; put it in quotes",
    r"unhashable key": "a key must be text; put a value that starts with `{{` in quotes",
    r"for merging": "`<<` must be followed by a mapping or a list of mappings",
}


class _Refusal(yaml.MarkedYAMLError):
    """A fault that the loaders below find. Its problem is already in plain words."""


def is_valid_unicode(text: str) -> bool:
    """Return whether `text` can be encoded.

    A stray byte in an environment variable, or an escape in YAML, becomes a character that cannot.
    """
    return text == text.encode(errors="replace").decode()


def _refuse_repeated_keys(mapping: yaml.MappingNode, advice: str = "") -> None:
    """Refuse two equal keys. YAML parsers keep the last, which would silently drop a whole section."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise _Refusal(
                    problem=f"{quoted(key.value)} is set twice{advice}", problem_mark=key.start_mark
                )
            seen.add(key.value)


class _StrictLoader(yaml.SafeLoader):
    """The loader for small files that people write. It checks every key, escape and alias."""

    def construct_document(self, node: yaml.Node) -> object:
        # An alias counts for all that it stands for, or a few lines could unfold without end.
        @cache
        def size(node: yaml.Node) -> int:
            inner = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            return 1 if isinstance(node, yaml.ScalarNode) else 1 + sum(map(size, inner))

        if size(node) > _MAX_VALUES:
            raise _Refusal(problem=f"its aliases unfold into more than {_MAX_VALUES} values")
        return super().construct_document(node)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        if not is_valid_unicode(value := super().construct_scalar(node)):
            raise _Refusal(problem="an escape names no character", problem_mark=node.start_mark)
        return value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _refuse_repeated_keys(node)
        return super().construct_mapping(node, deep)


class _TextLoader(_StrictLoader):
    """The loader that guesses no value's type, so that `2.10` and `010` stay as they were written."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


class _DumpLoader(yaml.CSafeLoader):
    """The loader for large files that kubectl wrote. It uses the C parser, and checks only top-level keys."""

    def construct_document(self, node: yaml.Node) -> object:
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node, "; put a line with --- between dumps that were joined")
        return super().construct_document(node)


def load_yaml(path: Path, *, as_text: bool = False) -> object:
    """Return the one document in a small file, such as the settings, or None if the file is empty."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise SettingsError(f"{path}: a settings file may not exceed {MAX_FILE_BYTES >> 10} KiB")
    return parse_yaml(content, str(path), as_text=as_text)


def parse_yaml(content: bytes | str, origin: str, *, as_text: bool = False) -> object:
    """Return the one document in `content`, or None if there is none. Errors name `origin` as the file."""
    documents = _documents(content, origin, _TextLoader if as_text else _StrictLoader)
    if len(documents) > 1:
        raise SettingsError(f"{origin}: it holds {len(documents)} documents divided by ---, and may hold one")
    return documents[0] if documents else None


def parse_yaml_dump(content: bytes | str, origin: str) -> list[Any]:
    """Return all documents in what `kubectl get -o yaml` wrote, which may be hundreds of megabytes."""
    return _documents(content, origin, _DumpLoader)


def _documents(content: bytes | str, origin: str, loader: type[_StrictLoader | _DumpLoader]) -> list[Any]:
    try:
        # A `---` at either end adds an empty document.
        return [document for document in yaml.load_all(content, loader) if document is not None]
    except yaml.reader.ReaderError as error:
        is_control = "characters are not allowed" in error.reason
        problem = "it holds a control character" if is_control else "not UTF-8 text"
        raise SettingsError(f"{origin}: {problem}, at byte {error.position}") from error
    except yaml.MarkedYAMLError as error:
        hint = no_break_hint(content if isinstance(content, bytes) else content.encode(errors="replace"))
        raise SettingsError(f"{origin}{_line_of(error)}: {_cause_of(error)}{hint}") from error
    except RecursionError as error:
        raise SettingsError(f"{origin}: a value cannot be read: it is nested too deeply") from error
    except (ValueError, LookupError, AttributeError, OverflowError) as error:
        problem = (
            "it looks like a date, a number or an escape, but is not a valid one; put it in single quotes"
        )
        raise SettingsError(f"{origin}: a value cannot be read: {problem}") from error


def _line_of(error: yaml.MarkedYAMLError) -> str:
    # The parser notices that something was never closed only later, often at the end of the file.
    unclosed = re.search(r"quoted scalar|simple key|flow (sequence|mapping)", error.context or "")
    mark = error.context_mark if unclosed and "escape" not in (error.problem or "") else error.problem_mark
    return f", line {mark.line + 1}" if mark else ""


def _cause_of(error: yaml.MarkedYAMLError) -> str:
    if isinstance(error, _Refusal):
        return str(error.problem)
    said = f"{error.context}, {error.problem}"
    causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, said))
    return next(causes, "this is not valid YAML")
