"""Reads the pod annotations that narrow the choice of cards."""

from tonnage.model.devices import ANY_CARD, NO_CARD, Selector
from tonnage.model.errors import Invalid, quoted
from tonnage.vendors.hooks import Annotations
from tonnage.vendors.spec import SelectorKeys

TRUE = ("1", "t", "T", "true", "True", "TRUE")
_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_MAX_LENGTH = 16_384
_MODES = ("hami-core", "mig", "mps")


def read_selector(annotations: Annotations, keys: SelectorKeys, *, strict: bool) -> Selector:
    """Return the selector that a pod's annotations give, under one vendor's keys.

    `strict` raises `Invalid` for an unknown mode or flag. If several keys list ids, a card must be in every
    list.
    """
    if keys.all_keys.isdisjoint(annotations):
        return ANY_CARD

    def text(key: str) -> str:
        value = annotations.get(key, "")
        if len(value) > _MAX_LENGTH:
            raise Invalid(f"{key} is longer than {_MAX_LENGTH} characters")
        return value.strip()

    mode = text(keys.mode)
    if strict and mode and not any(known in mode for known in _MODES):
        raise Invalid(
            f"{keys.mode} has the unknown mode {quoted(mode)}; the valid names are {', '.join(_MODES)}"
        )
    lists = [listed for key in keys.ids if (listed := split_list(text(key)))]
    ids = tuple(id_ for id_ in lists[0] if all(id_ in other for other in lists[1:])) if lists else ()
    return Selector(
        types=split_list(text(keys.types).upper()),
        not_types=split_list(text(keys.not_types).upper()),
        ids=ids or ((NO_CARD,) if lists else ()),
        not_ids=tuple(id_ for key in keys.not_ids for id_ in split_list(text(key))),
        mode=mode,
        same_numa=read_flag(annotations, keys.same_numa, strict=strict),
    )


def read_flag(annotations: Annotations, key: str, *, strict: bool, default: bool = False) -> bool:
    """Return an annotation's truth value, spelt as Go accepts it, or `default` if it has none.

    `strict` raises `Invalid` for any other text.
    """
    value = annotations.get(key, "").strip()
    if strict and value and value not in TRUE + _FALSE:
        raise Invalid(f"{key} must be true or false, not {quoted(value)}")
    return value in TRUE or (default and value not in _FALSE)


def read_choice(annotations: Annotations, key: str, valid: tuple[str, ...], *, strict: bool) -> str:
    """Return an annotation's value if it is one of `valid`, or else "".

    `strict` raises `Invalid` for an unknown value.
    """
    value = annotations.get(key)
    if strict and value is not None and value not in valid:
        raise Invalid(f"{key} has the unknown value {quoted(value)}; the valid names are {', '.join(valid)}")
    return value if value in valid else ""


def split_list(text: str) -> tuple[str, ...]:
    """Return the items of a comma-separated list, without spaces around them or empty ones."""
    return tuple(filter(None, map(str.strip, text.split(","))))
