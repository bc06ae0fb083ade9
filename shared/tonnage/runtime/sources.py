"""Reads settings from a YAML file and the environment, and names the key when one is wrong."""

import difflib
import typing
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml
from msgspec.structs import FieldInfo, fields

from tonnage.model.errors import no_break_hint, quoted
from tonnage.model.patterns import describe_decode_error

S = TypeVar("S", bound=msgspec.Struct)

MAX_FILE_BYTES = 1 << 18
_MAX_VALUES = 500_000
_ALIASES = {
    "KUBE_QPS": "TONNAGE_KUBE_CLIENT__QPS",
    "KUBE_BURST": "TONNAGE_KUBE_CLIENT__BURST",
    "NODE_NAME": "TONNAGE_AGENT__NODE_NAME",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "TONNAGE_TELEMETRY__OTLP_ENDPOINT",
    "NFD_NAMESPACE": "TONNAGE_TOPOLOGY__NFD_NAMESPACE",
}


class SettingsError(Exception):
    """One line that names the setting at fault."""


def read_settings(schema: type[S], files: Iterable[tuple[str, object]], environ: Mapping[str, str]) -> S:
    """`files` are names and contents. A later one overrides an earlier, and the environment overrides all."""
    sections: dict[str, dict[str, object]] = {}
    entries = [entry for name, content in files for entry in _from_file(schema, name, content)]
    entries += _from_environment(schema, environ)
    for _, section, key, value in entries:
        sections.setdefault(section.encode_name, {})[key.encode_name] = value
    for origin, section, key, value in entries:
        own = {key.encode_name: value}
        # A key may be wrong alone only for want of another that is set too.
        if (problem := _problem(section, key, own)) and _problem(
            section, key, sections[section.encode_name] | own
        ):
            raise SettingsError(f"{origin}: {section.encode_name}.{key.encode_name}: {problem}")
    try:
        return msgspec.convert(sections, schema, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(describe_decode_error(error).replace("`$.", "`")) from error


_Entry = tuple[str, FieldInfo, FieldInfo, object]


def _from_file(schema: type[S], path: str, content: object) -> Iterator[_Entry]:
    for section, keys in _known(schema, content, f"{path}: ", ""):
        for key, value in _known(section.type, keys, f"{path}: ", f"{section.encode_name}."):
            yield path, section, key, value


def _known(schema: type[S], given: object, origin: str, prefix: str) -> Iterator[tuple[FieldInfo, object]]:
    """The fields that a mapping sets. One with nothing after its colon keeps its default."""
    if given is None:
        return
    if not isinstance(given, dict):
        what = prefix.rstrip(".") or "the file"
        space = (
            "a plain space, not a no-break one,"
            if isinstance(given, str) and "\u00a0" in given
            else "a space"
        )
        raise SettingsError(f"{origin}{what} must hold `key: value` lines, with {space} after each colon")
    known = {info.encode_name: info for info in fields(schema)}
    for name, value in given.items():
        if name not in known:
            raise SettingsError(f"{origin}unknown setting {quoted(f'{prefix}{name}')}{_hint(name, known)}")
        if value is not None:
            yield known[name], value


def _from_environment(schema: type[S], environ: Mapping[str, str]) -> Iterator[_Entry]:
    known = {
        f"TONNAGE_{section.name}__{key.name}".upper(): (section, key)
        for section in fields(schema)
        for key in fields(section.type)
    }
    # Kubernetes sets variables such as TONNAGE_ADMISSION_SERVICE_HOST, so only `__` marks one as ours.
    ours = [name for name in environ if name.startswith("TONNAGE_") and "__" in name]
    for name in [*(alias for alias in _ALIASES if alias in environ), *ours]:
        if (full := _ALIASES.get(name, name)) not in known:
            raise SettingsError(f"unknown setting {quoted(name)} in the environment{_hint(name, known)}")
        section, key = known[full]
        if not _is_text(environ[name]):
            raise SettingsError(f"{name} is not UTF-8 text")
        if text := environ[name].strip():
            yield name, section, key, _from_text(name, text, key)


def _is_text(value: str) -> bool:
    """A stray byte in a variable, or an escape in YAML, becomes a character that cannot be encoded."""
    return value == value.encode(errors="replace").decode()


def _from_text(name: str, text: str, key: FieldInfo) -> object:
    origin = typing.get_origin(key.type)
    if origin is tuple and item_struct(key.type) is None:
        return [item.strip() for item in text.split(",") if item.strip()]
    if origin not in (tuple, dict):
        return text
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(
            f"{name} must be a JSON {'object' if origin is dict else 'array'}: {error}"
        ) from error


def item_struct(kind: object) -> type[msgspec.Struct] | None:
    """What a list holds, if that has keys of its own."""
    item = next(iter(typing.get_args(kind)), None)
    return item if isinstance(item, type) and issubclass(item, msgspec.Struct) else None


def _problem(section: FieldInfo, key: FieldInfo, values: Mapping[str, object]) -> str | None:
    try:
        msgspec.convert(values, section.type, strict=False)
    except msgspec.ValidationError as error:
        item = next(iter(typing.get_args(key.type)), None)
        for kind in (key.type, item):
            if typing.get_origin(kind) is Literal:
                return f"must be one of {', '.join(filter(None, typing.get_args(kind)))}"
        problem, _, where = describe_decode_error(error).partition(f" - at `$.{key.encode_name}")
        problem = problem.partition(" - at `$")[0]
        return f"{problem}, at {where.strip('`')}" if where.strip("`") else problem
    return None


def _hint(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name)[:100], list(known), n=1)
    return f"; did you mean {close[0]}?" if close else f"; the valid names are {', '.join(known)}"


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> object:
        # An alias counts for all that it stands for, or a few lines could unfold without end.
        @cache
        def size(node: yaml.Node) -> int:
            inner = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            return 1 if isinstance(node, yaml.ScalarNode) else 1 + sum(map(size, inner))

        if size(node) > _MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"its aliases unfold into more than {_MAX_VALUES} values")
        return super().construct_document(node)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        if not _is_text(value := super().construct_scalar(node)):
            raise yaml.MarkedYAMLError(problem="an escape names no character", problem_mark=node.start_mark)
        return value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # YAML parsers keep the last of two equal keys, which would silently drop a whole section.
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{quoted(key.value)} is set twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_yaml(path: Path) -> object:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise SettingsError(f"{path}: a settings file may not exceed {MAX_FILE_BYTES >> 10} KiB")
    return parse_yaml(content, str(path))


def parse_yaml(content: bytes | str, path: str) -> object:
    try:
        # A `---` at either end adds an empty one.
        documents = [each for each in yaml.load_all(content, _Loader) if each is not None]
    except yaml.reader.ReaderError as error:
        raise SettingsError(f"{path}: not UTF-8 text, at byte {error.position}: {error.reason}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if r"found character '\t'" in problem:
            problem = "YAML takes spaces here, not a tab"
        hint = no_break_hint(content if isinstance(content, bytes) else content.encode(errors="replace"))
        raise SettingsError(f"{path}{line}: {problem[:400]}{hint}") from error
    except (ValueError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise SettingsError(f"{path}: a value cannot be read: {describe_decode_error(error)}") from error
    if len(documents) > 1:
        raise SettingsError(f"{path}: it holds {len(documents)} documents divided by ---, and may hold one")
    return documents[0] if documents else None
