"""A request, in Topograph's form, and its id."""

import json
import math
from typing import Any

from msgspec import field
from msgspec.structs import replace

from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core.decoding import Loose, decode, plain_name
from tonnage_topology.core.hostlist import is_name
from tonnage_topology.core.names import fnv1a

# It must fit in a NATS message and in a ConfigMap.
MAX_PAYLOAD_BYTES = 900 << 10
_MAX_DEPTH = 16
_GO_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}


class Part(Loose, frozen=True):
    """A provider or an engine. No provider here takes credentials, so they are not even kept."""

    name: str = ""
    params: dict[str, Any] | None = None


class Instances(Loose, frozen=True):
    instances: dict[str, str] = {}  # node names by instance id


class Payload(Loose, frozen=True):
    provider: Part = field(default_factory=Part)
    engine: Part = field(default_factory=Part)
    nodes: tuple[Instances, ...] = ()

    @property
    def instances(self) -> dict[str, str]:
        return {id_: node for group in self.nodes for id_, node in group.instances.items()}

    @property
    def id(self) -> str:
        """As Topograph computes it, so requests that differ only in their nodes share one."""
        parts = (self.provider, self.engine)
        provider, engine = ({"name": part.name, "params": _as_go_holds(part.params)} for part in parts)
        request = {"provider": {"name": "", "creds": None} | provider, "engine": engine, "nodes": None}
        text = json.dumps(request, separators=(",", ":"), ensure_ascii=False)
        return fnv1a(text.translate(_GO_ESCAPES).encode())

    def over(self, defaults: "Payload") -> "Payload":
        return replace(
            self, provider=_over(self.provider, defaults.provider), engine=_over(self.engine, defaults.engine)
        )

    def without_param(self, name: str) -> "Payload":
        params = {
            key: value
            for key, value in (self.engine.params or {}).items()
            if plain_name(key) != plain_name(name)
        }
        return replace(self, engine=Part(name=self.engine.name, params=params or None))


def parse_json(body: bytes) -> object:
    try:
        return json.loads(body) if body.strip() else {}
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the payload is not JSON: {error}") from error


def read_payload(data: object) -> Payload:
    _check_plain(data, 0)
    payload = decode(data, Payload, "payload", [])
    check_payload(payload)
    return payload


def check_payload(payload: Payload) -> None:
    """Also for one that was relayed or stored, which anyone with access may have written."""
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
    """JSON can say things that cannot be stored or sent on."""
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


def _over(given: Part, default: Part) -> Part:
    """Configured params fill the keys that are left out, but never those of another provider or engine."""
    if given.name not in ("", default.name) or not default.params:
        return Part(name=given.name or default.name, params=given.params)
    named = set(map(plain_name, given.params or ()))
    params = {key: value for key, value in default.params.items() if plain_name(key) not in named}
    return Part(name=default.name, params=params | (given.params or {}))


def _as_go_holds(value: object) -> object:
    """Keys in order, and 2.0 the same as 2."""
    if isinstance(value, dict):
        return {key: _as_go_holds(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_as_go_holds, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
