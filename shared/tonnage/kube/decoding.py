"""Decodes what the API server sends, however deeply someone has nested it."""

import re
from typing import TypeVar

import msgspec

T = TypeVar("T")

_MAX_DEPTH = 64
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode(content: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Decode JSON as `kind`. If it is nested too deeply for that, decode it without its deepest parts."""
    try:
        return msgspec.json.decode(content, type=kind)
    except RecursionError:
        # Anyone who may edit a pod can nest its managedFields 10,000 deep, and every list would then fail.
        return msgspec.json.decode(_pruned(bytes(content)), type=kind)


def _pruned(content: bytes) -> bytes:
    """Return the JSON with null in place of whatever lies deeper than anything that Tonnage reads."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(content):
        if token[1]:
            depth += 1
            if depth == _MAX_DEPTH:
                kept += [content[start : token.start()], b"null"]
        elif token[2]:
            if depth == _MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, content[start:]])
