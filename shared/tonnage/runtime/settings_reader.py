"""Reads settings from a YAML file and the environment, and names the key when one is wrong."""

import difflib
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import FieldInfo, fields

from tonnage.model.errors import quoted
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.validation_messages import describe_mismatch
from tonnage.runtime.yaml_reader import is_valid_unicode

S = TypeVar("S", bound=msgspec.Struct)

_ALIASES = {
    "KUBE_QPS": "TONNAGE_KUBE_CLIENT__QPS",
    "KUBE_BURST": "TONNAGE_KUBE_CLIENT__BURST",
    "NODE_NAME": "TONNAGE_AGENT__NODE_NAME",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "TONNAGE_TELEMETRY__OTLP_ENDPOINT",
    "NFD_NAMESPACE": "TONNAGE_TOPOLOGY__NFD_NAMESPACE",
}


def read_settings(schema: type[S], files: Iterable[tuple[str, object]], environ: Mapping[str, str]) -> S:
    """Return `schema` filled from files and the environment, or raise `SettingsError` that names the key.

    `files` are pairs of a name and a parsed document. A later file overrides an earlier one, and the
    environment overrides all.
    """
    sections: dict[str, dict[str, object]] = {}
    entries = [entry for name, content in files for entry in _from_file(schema, name, content)]
    entries += _from_environment(schema, environ)
    for _, section, key, value in entries:
        sections.setdefault(section.encode_name, {})[key.encode_name] = value
    for origin, section, key, value in entries:
        alone = {key.encode_name: value}
        # A key may be wrong alone only for want of another that is set too.
        if (problem := _problem(section, key, alone)) and _problem(
            section, key, sections[section.encode_name] | alone
        ):
            raise SettingsError(f"{origin}: {section.encode_name}.{key.encode_name}: {problem}")
    try:
        return msgspec.convert(sections, schema, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(str(describe_mismatch(error))) from error


_Entry = tuple[str, FieldInfo, FieldInfo, object]


def _from_file(schema: type[S], path: str, content: object) -> Iterator[_Entry]:
    for section, keys in _known_fields(schema, content, f"{path}: ", ""):
        for key, value in _known_fields(section.type, keys, f"{path}: ", f"{section.encode_name}."):
            yield path, section, key, value


def _known_fields(
    schema: type[S], given: object, origin: str, prefix: str
) -> Iterator[tuple[FieldInfo, object]]:
    """Yield the fields that a mapping sets, with their values. A key with no value keeps its default."""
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
            raise SettingsError(
                f"{origin}unknown setting {quoted(f'{prefix}{name}')}{_spelling_hint(name, known)}"
            )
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
            raise SettingsError(
                f"unknown setting {quoted(name)} in the environment{_spelling_hint(name, known)}"
            )
        section, key = known[full]
        if not is_valid_unicode(environ[name]):
            raise SettingsError(f"{name} is not UTF-8 text")
        if text := environ[name].strip():
            yield name, section, key, _from_text(name, text, key)


def _from_text(name: str, text: str, key: FieldInfo) -> object:
    """Return the value that an environment variable stands for: text, a list split at commas, or JSON."""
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
    """Return the type of a list's items if that is a struct, or else None."""
    item = next(iter(typing.get_args(kind)), None)
    return item if isinstance(item, type) and issubclass(item, msgspec.Struct) else None


def _problem(section: FieldInfo, key: FieldInfo, values: Mapping[str, object]) -> str | None:
    """Return what is wrong with `key` in a section that has these `values`, or None if they are valid."""
    try:
        msgspec.convert(values, section.type, strict=False)
    except msgspec.ValidationError as error:
        item = next(iter(typing.get_args(key.type)), None)
        for kind in (key.type, item):
            if typing.get_origin(kind) is Literal:
                return f"must be one of {', '.join(filter(None, typing.get_args(kind)))}"
        path, problem = describe_mismatch(error)
        within = path.removeprefix(key.encode_name) if path.startswith(key.encode_name) else ""
        return f"{problem}, at {within}" if within else problem
    return None


def _spelling_hint(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name)[:100], list(known), n=1)
    return f"; did you mean {close[0]}?" if close else f"; the valid names are {', '.join(known)}"
