"""Describes msgspec types by their wire names alone, and makes an example of each with every field filled."""

import msgspec
from msgspec import inspect

_LIMITS = ("gt", "ge", "lt", "le", "min_length", "max_length", "pattern")
_SCALARS = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.DecimalType: "decimal string",
    inspect.NoneType: "null",
    inspect.AnyType: "any",
    inspect.RawType: "any",
}


class Outline:
    """Lists each field of some types as `PATH: TYPE = DEFAULT`.

    An object that occurs in several places is listed once, under the path where it occurs first.
    """

    def __init__(self, types):
        self.paths = {}
        self._blocks = {}
        for name, kind in types.items():
            self._describe(inspect.type_info(kind), name)

    def text(self):
        """Return the listing."""
        return "\n".join("".join(f"{line}\n" for line in lines) for lines in self._blocks.values())

    def _describe(self, info, path):
        limits = [f"{key}={value}" for key in _LIMITS if (value := getattr(info, key, None)) is not None]
        return self._name(info, path) + (f" ({', '.join(limits)})" if limits else "")

    def _name(self, info, path):
        match info:
            case inspect.Metadata():
                return self._name(info.type, path)
            case inspect.StructType() | inspect.DataclassType():
                return f"<{self._list_fields(info, path)}>"
            case inspect.UnionType():
                return " | ".join(self._describe(option, path) for option in info.types)
            case inspect.EnumType():
                return " | ".join(repr(member.value) for member in info.cls)
            case inspect.LiteralType():
                return " | ".join(map(repr, info.values))
            case inspect.TupleType():
                return f"[{', '.join(self._describe(item, path) for item in info.item_types)}]"
            case inspect.CollectionType():
                return f"[{self._describe(info.item_type, path)}, ...]"
            case inspect.DictType():
                return f"{{{self._describe(info.key_type, path)}: {self._describe(info.value_type, path)}}}"
        return _SCALARS[type(info)]

    def _list_fields(self, info, path):
        if info.cls in self.paths:
            return self.paths[info.cls]
        tag = getattr(info, "tag", None)
        path = self.paths[info.cls] = f"{path}[{info.tag_field}={tag}]" if tag else path
        config = getattr(info.cls, "__struct_config__", None)
        options = ("omit_defaults", "forbid_unknown_fields", "array_like")
        heading = [path, *(f"({option})" for option in options if getattr(config, option, False))]
        lines = self._blocks[path] = [" ".join(heading)]
        for field in info.fields:
            kind = self._describe(field.type, f"{path}.{field.encode_name}")
            lines.append(f"  {field.encode_name}: {kind}{_default_text(field)}")
        return path


def _default(field):
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def _default_text(field):
    if field.required:
        return ""
    default = _default(field)
    unset = default is msgspec.NODEFAULT or default is msgspec.UNSET
    return " = (left out)" if unset else f" = {msgspec.json.encode(default).decode()}"


def example(kind):
    """Return JSON values for a `kind` in which every field is set, and differs from its default if it can."""
    return _example(inspect.type_info(kind), "", None, ())


def _example(info, name, default, parents):
    match info:
        case inspect.Metadata():
            return _example(info.type, name, default, parents)
        case inspect.StructType() | inspect.DataclassType():
            tag = {info.tag_field: info.tag} if getattr(info, "tag", None) else {}
            fields = tag | {
                field.encode_name: _example(
                    field.type, field.encode_name, _default(field), (*parents, info.cls)
                )
                for field in info.fields
            }
            return list(fields.values()) if getattr(info, "array_like", False) else fields
        case inspect.UnionType():
            return _example(_options(info)[0], name, default, parents)
        case inspect.TupleType():
            return [_example(item, name, None, parents) for item in info.item_types]
        case inspect.CollectionType():
            # A type that contains itself would have no end.
            options = [
                option for option in _options(info.item_type) if getattr(option, "cls", 0) not in parents
            ]
            return [_example(option, name, None, parents) for option in options]
        case inspect.DictType():
            key = _example(info.key_type, "key", None, parents)
            return {key: _example(info.value_type, name, None, parents)}
    return _scalar(info, name, default)


def _options(info):
    options = info.types if isinstance(info, inspect.UnionType) else [info]
    return [option for option in options if not isinstance(option, inspect.NoneType)]


def _scalar(info, name, default):
    match info:
        case inspect.EnumType() | inspect.LiteralType():
            values = getattr(info, "values", None) or [member.value for member in info.cls]
            return next((value for value in values if value != default), values[0])
        case inspect.BoolType():
            return default is not True
        case inspect.IntType() | inspect.FloatType():
            return 2 if default == 1 else 1
        case inspect.DecimalType():
            return "1.50"
    return name
