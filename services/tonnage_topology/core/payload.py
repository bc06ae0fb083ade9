"""Reads, checks and merges requests in Topograph's form, and computes their ids."""

import json
import math

from msgspec.structs import replace

from tonnage.api.topology import Part, Payload
from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core.decoding import decode, normalized_key
from tonnage_topology.core.hostlist import is_name
from tonnage_topology.core.names import fnv1a

_MAX_DEPTH = 16
_GO_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}


def request_id(payload: Payload) -> str:
    """Return the id that Topograph gives a request. Requests that differ only in their nodes share one."""
    parts = (payload.provider, payload.engine)
    provider, engine = ({"name": part.name, "params": _as_go_holds(part.params)} for part in parts)
    request = {"provider": {"name": "", "creds": None} | provider, "engine": engine, "nodes": None}
    text = json.dumps(request, separators=(",", ":"), ensure_ascii=False)
    return fnv1a(text.translate(_GO_ESCAPES).encode())


def with_defaults(payload: Payload, defaults: Payload) -> Payload:
    """Return `payload` with the provider, engine and parameters that it leaves out taken from `defaults`."""
    provider = _part_with_defaults(payload.provider, defaults.provider)
    return replace(payload, provider=provider, engine=_part_with_defaults(payload.engine, defaults.engine))


def without_engine_param(payload: Payload, name: str) -> Payload:
    """Return `payload` without one parameter of its engine, however the request spelt the name."""
    params = {
        key: value
        for key, value in (payload.engine.params or {}).items()
        if normalized_key(key) != normalized_key(name)
    }
    return replace(payload, engine=Part(name=payload.engine.name, params=params or None))


def parse_json(body: bytes) -> object:
    """Return a request body's JSON, or raise `Invalid`. An empty body is an empty request."""
    try:
        return json.loads(body) if body.strip() else {}
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the payload is not JSON: {error}") from error


def read_payload(data: object) -> Payload:
    """Return parsed JSON as a checked payload, or raise `Invalid`."""
    _check_plain(data, 0)
    payload = decode(data, Payload, "payload", [])
    check_payload(payload)
    return payload


def check_payload(payload: Payload) -> None:
    """Raise `Invalid` if a payload cannot be stored or sent on, or if its nodes and instances do not pair up.

    A payload that was relayed or stored is checked too, since anyone with access may have written it.
    """
    for part in (payload.provider, payload.engine):
        _check_plain(part.params, 2)
    nodes = payload.instances
    ids = {node: id_ for id_, node in nodes.items()}
    for id_, node in (pair for group in payload.nodes for pair in group.instances.items()):
        if not is_name(node) or nodes[id_] != node or ids[node] != id_:
            raise Invalid(
                f"payload.nodes: {quoted(node)} must be the name of one node, with its own instance"
            )


def _check_plain(data: object, depth: int) -> None:
    """Raise `Invalid` for the values that a parser accepts but that cannot be stored or sent on as JSON."""
    if depth > _MAX_DEPTH:
        raise Invalid(f"the payload is nested more than {_MAX_DEPTH} deep")
    if isinstance(data, dict) and not all(isinstance(key, str) for key in data):
        raise Invalid("every key must be text")
    if isinstance(data, dict | list):
        for inner in [*data, *data.values()] if isinstance(data, dict) else data:
            _check_plain(inner, depth + 1)
    elif not isinstance(data, str | int | float | None):
        raise Invalid(f"{quoted(data)} needs quotes around it")
    elif isinstance(data, float) and not math.isfinite(data):
        raise Invalid(f"the payload has the number {data}, which JSON cannot hold")
    elif isinstance(data, str) and data != data.encode(errors="replace").decode():
        raise Invalid(f"the payload has text that is not Unicode: {quoted(data)}")


def _part_with_defaults(given: Part, default: Part) -> Part:
    """Fill the params that are left out, but never from the defaults of another provider or engine."""
    if given.name not in ("", default.name) or not default.params:
        return Part(name=given.name or default.name, params=given.params)
    named = set(map(normalized_key, given.params or ()))
    params = {key: value for key, value in default.params.items() if normalized_key(key) not in named}
    return Part(name=default.name, params=params | (given.params or {}))


def _as_go_holds(value: object) -> object:
    """Return the value as Go would encode it: keys in order, and 2.0 as 2."""
    if isinstance(value, dict):
        return {key: _as_go_holds(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_as_go_holds, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
