"""Reads JSON into structs as loosely as Topograph does: names in any case, and scalars of any type."""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from tonnage.model.errors import Invalid, quoted
from tonnage.model.patterns import describe_decode_error

S = TypeVar("S", bound=msgspec.Struct)

_type_info = cache(inspect.type_info)


class LenientStruct(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The base of the params that `decode` reads."""


def decode(data: object, kind: type[S], where: str, ignored: list[str]) -> S:
    """Return `data` as `kind`, or raise `Invalid` with a path that starts at `where`.

    A warning for each unknown key is appended to `ignored`.
    """
    try:
        return msgspec.convert(_fold(data, _type_info(kind), where, ignored), kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = describe_decode_error(error).partition(" - at `$")
        raise Invalid(f"{where}{path.rstrip('`')}: {problem}") from error


def normalized_key(key: str) -> str:
    """Return a key in the form that all its spellings share: lower case, without underscores."""
    return key.replace("_", "").lower()


def _fold(data: Any, info: inspect.Type, where: str, ignored: list[str]) -> Any:
    """Return `data` with its keys respelt and its scalars converted, as the type `info` expects them."""
    match info, data:
        case inspect.UnionType(types=[first, *_]), _:
            return _fold(data, first, where, ignored)
        case inspect.StructType(fields=fields), dict():
            return _fold_fields(data, fields, where, ignored)
        case inspect.DictType(value_type=inspect.StructType(cls=kind)), dict():
            # One by one, as msgspec would not say which entry is at fault.
            entries = {}
            for key, value in data.items():
                entries[key] = decode(value, kind, f"{where}[{quoted(key)}]", ignored)
            return entries
        case inspect.DictType(value_type=inner), dict():
            return dict(zip(data, _fold_all(data.values(), inner, where, ignored), strict=True))
        case inspect.VarTupleType(item_type=inner), list():
            return _fold_all(data, inner, where, ignored)
        case inspect.VarTupleType(item_type=inspect.IntType()), str():
            return [piece.strip() for piece in data.split(",") if piece.strip()]
        case inspect.VarTupleType(), str() | int():
            return _fold([data], info, where, ignored)
        case inspect.StrType(), bool() | int() | float():
            return str(data).lower()
        case inspect.IntType() | inspect.FloatType() | inspect.BoolType(), str():
            return data.strip()
        case inspect.LiteralType(values=values), _ if data not in values:
            raise Invalid(f"{where} must be {' or '.join(map(str, values))}, not {quoted(data)}")
    return data


def _fold_all(values: Iterable[Any], info: inspect.Type, where: str, ignored: list[str]) -> list[Any]:
    folded = []
    for value in values:
        folded.append(_fold(value, info, where, ignored))
    return folded


def _fold_fields(
    data: dict[str, Any], fields: tuple[inspect.Field, ...], where: str, ignored: list[str]
) -> dict[str, Any]:
    known = {normalized_key(field.name): field for field in fields}
    folded = {}
    for key, value in data.items():
        field = known.get(normalized_key(key))
        if field is None:
            ignored.append(f"{where}: {quoted(key)} means nothing here, and was ignored")
        elif field.encode_name in folded:
            raise Invalid(f"{where}.{field.encode_name} is set twice")
        elif value is not None and (not isinstance(value, str) or value.strip()):
            folded[field.encode_name] = _fold(value, field.type, f"{where}.{field.encode_name}", ignored)
    return folded
