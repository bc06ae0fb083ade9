import datetime
import json

import pytest

from tests.unit.topology.builders import refusal
from tonnage.api.topology import Part, Payload
from tonnage_topology.core.names import fnv1a
from tonnage_topology.core.payload import (
    parse_json,
    read_payload,
    request_id,
    with_defaults,
    without_engine_param,
)

BODY = '{"provider": {"name": "test", "params": {"a": "\u00e9"}}, "engine": {"name": "k8s"}}'


def read(body):
    return read_payload(parse_json(body if isinstance(body, bytes) else json.dumps(body).encode()))


def engine(name="", **params):
    return Payload(engine=Part(name=name, params=params or None))


@pytest.mark.parametrize("body", [b"", b" \n", b"{}", b'{"provider": null, "nodes": null, "later": 1}'])
def test_everything_is_optional(body):
    assert read(body) == Payload()


@pytest.mark.parametrize(
    "body",
    [
        BODY.encode(),
        BODY.encode("utf-8-sig"),
        BODY.encode("utf-16"),
        BODY.replace("provider", "Provider").replace("name", "NAME").encode(),
        BODY.replace('"params"', '"creds": {"token": "secret"}, "params"').encode(),
    ],
    ids=["plain", "bom", "utf-16", "case", "creds"],
)
def test_one_request_in_several_forms(body):
    assert read(body) == Payload(provider=Part(name="test", params={"a": "\u00e9"}), engine=Part(name="k8s"))


def test_the_nodes_of_all_regions_are_one_list():
    groups = [
        {"region": "a", "instances": {"i-1": "n1", "i-2": 2}},
        {"instances": {"i-1": "n1", "i-3": "n3"}},
    ]
    assert read({"nodes": groups}).instances == {"i-1": "n1", "i-2": "2", "i-3": "n3"}


@pytest.mark.parametrize(
    ("groups", "node"),
    [
        ([{"i": "n[1-2]"}], "n[1-2]"),
        ([{"i": "a,b"}], "a,b"),
        ([{"i": "a\nb"}], "a\nb"),
        ([{"i": ""}], ""),
        ([{"i": "n" * 254}], "n" * 60 + "..."),
        ([{"i": "n", "j": "n"}], "n"),
        ([{"i": "n1"}, {"i": "n2"}], "n1"),
    ],
)
def test_nodes_and_instances_pair_one_to_one(groups, node):
    assert refusal(read, {"nodes": [{"instances": group} for group in groups]}) == (
        f"payload.nodes: {node!r} must be the name of one node, with its own instance"
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{\n"a": }', "the payload is not JSON: Expecting value: line 2 column 6"),
        (b'{"a": "\xe9"}', "the payload is not JSON: 'utf-8' codec can't decode byte 0xe9"),
        (b"[" * 100_000, "the payload is not JSON"),
        (b"[]", "payload: Expected `object`, got `array`"),
        (b'{"engine": "k8s"}', "payload.engine: Expected `object`, got `str`"),
        (b'{"engine": {}, "Engine": {}}', "payload.engine is set twice"),
        (b'{"a":' * 17 + b"1" + b"}" * 17, "the payload is nested more than 16 deep"),
        (rb'{"a": ["\ud800"]}', "the payload has text that is not Unicode"),
        (rb'{"\ud800": 1}', "the payload has text that is not Unicode"),
        (b'{"a": NaN}', "the payload has the number nan, which JSON cannot hold"),
        (b'{"a": 1e999}', "the payload has the number inf, which JSON cannot hold"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_payload_is_refused(body, message):
    assert refusal(read, body)[: len(message)] == message


def test_the_deepest_payload_that_is_allowed():
    assert read(b'{"a":' * 16 + b"1" + b"}" * 16) == Payload()


def test_what_only_a_settings_file_can_say_is_refused():
    assert refusal(read_payload, {"a": {1: "b"}}) == "every key must be text"
    assert refusal(read_payload, {"a": datetime.date(2026, 1, 2)}) == "'2026-01-02' needs quotes around it"


@pytest.mark.parametrize(
    ("given", "merged"),
    [
        (engine(), engine("slurm", blockSizes=[4], more={"a": 1})),
        (engine("slurm", more={"b": 2}), engine("slurm", blockSizes=[4], more={"b": 2})),
        (engine(block_sizes="8"), engine("slurm", block_sizes="8", more={"a": 1})),
        (engine("k8s", own=1), engine("k8s", own=1)),
    ],
)
def test_settings_fill_top_level_gaps_for_the_same_engine(given, merged):
    assert with_defaults(given, engine("slurm", blockSizes=[4], more={"a": 1})) == merged


def test_the_provider_is_filled_too_and_the_nodes_stay():
    nodes = {"nodes": [{"instances": {"i": "n"}}]}
    provider = {"provider": {"name": "dra"}}
    assert with_defaults(read(nodes), read(provider)) == read(nodes | provider)


def test_a_param_is_dropped_in_any_spelling():
    assert without_engine_param(engine("k8s", Allow_Removals=True, a=1), "allowRemovals") == engine(
        "k8s", a=1
    )
    stripped = without_engine_param(engine("k8s", allowRemovals=True), "allowRemovals")
    assert request_id(stripped) == request_id(engine("k8s"))
    assert without_engine_param(engine("k8s"), "allowRemovals") == engine("k8s")


@pytest.mark.parametrize(
    ("params", "written"),
    [
        (None, "null"),
        ({}, "{}"),
        ({"b": [2.0, 0.5, {"y": None, "x": True}], "B": ""}, '{"B":"","b":[2,0.5,{"x":true,"y":null}]}'),
        ({"a": "<\u00e9&>\u2028\n"}, '{"a":"\\u003c\u00e9\\u0026\\u003e\\u2028\\n"}'),
    ],
)
def test_an_id_is_the_hash_of_the_request_as_go_writes_it(params, written):
    request = {
        "nodes": [{"instances": {"i": "n"}}],
        "engine": {"params": params, "name": "slurm"},
        "provider": {"name": "test", "creds": {"token": "secret"}},
    }
    text = (
        '{"provider":{"name":"test","creds":null,"params":null},'
        f'"engine":{{"name":"slurm","params":{written}}},"nodes":null}}'
    )
    assert request_id(read(request)) == fnv1a(text.encode())
