"""Whatever a node or a pod says, for any vendor, the worst that follows is `Invalid`."""

import json
import re
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.vendors import ROWS
from tests.unit.vendors.bench import EVERY_VENDOR, Bench, annotated
from tonnage.model.claims import Claim
from tonnage.model.devices import Demand, Inventory
from tonnage.model.errors import Invalid
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy

WORDS = [
    "",
    "0",
    "-1",
    "1.5",
    "65",
    "999999999",
    "4294967296",
    "9" * 30,
    "1e400",
    "16Gi",
    "٣",
    "\x1c1",
    "x",
    "mig",
]
VALUES = [
    *map(json.dumps, WORDS),
    "0",
    "-1",
    "1.5",
    "64",
    "2147483647",
    "9" * 30,
    "null",
    "true",
    "[]",
    "{}",
    "[null]",
]
NODE_KEYS = [
    "hami.io/node-nvidia-score",
    "hami.io/device-cordon",
    "hami-vnpu-core",
    "metax-tech.com/gpu.topology.losses",
]
POD_KEYS = [
    "hami.io/vgpu-mig-allocations",
    "huawei.com/vnpu-mode",
    "hami.io/use-xpu-uuid",
    *(f"metax-tech.com/sgpu-{name}" for name in ("qos-policy", "app-class", "topology-aware")),
]
junk = st.sampled_from([*WORDS, *VALUES, "[" * 5000]) | st.text(max_size=12)


def spoilt(text):
    """Each of the text's first values in turn replaced by each kind of junk."""
    pattern, values = (
        (r'(?<=: )("[^"]*"|\w+)|(?<=":)("[^"]*"|\w+)', VALUES) if text[0] in "[{" else (r"[^,:;]+", WORDS)
    )
    for match in list(re.finditer(pattern, text))[:14]:
        yield from (text[: match.start()] + value + text[match.end() :] for value in values)


def can_be_journalled(bench):
    for kind, entries in ((Inventory, bench.accounts.nodes), (Claim, bench.accounts.claims)):
        for entry in entries.values():
            assert msgspec.json.decode(msgspec.json.encode(entry), type=kind) == entry


def serve(node, row):
    bench = Bench(node)
    bench.planner().plan("p", "ml", demand_of(bench.new_pod(row.container(), webhook=False)), ["n1"])
    bench.run(row.container(), webhook=False)
    can_be_journalled(bench)
    assert not [event.message for event in bench.events if event.event in ("pod.invalid", "card.exceeded")]


def demand_of(pod):
    return EVERY_VENDOR.demand(msgspec.convert(pod, Pod), Policy())


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.register])
def test_junk_in_any_field_of_a_registration(name):
    row = ROWS[name]
    for old_form in {False, row.old_form}:
        node = row.node(cards=1, old_form=old_form)
        for text in spoilt(node["metadata"]["annotations"][row.register]):
            serve(annotated(node, {row.register: text}), row)


@pytest.mark.parametrize("name", ROWS)
def test_junk_in_any_capacity(name):
    row = ROWS[name]
    for side in ("capacity", "allocatable"):
        for resource in row.each:
            for word in WORDS:
                node = row.node()
                node["status"][side][resource] = word
                serve(node, row)


@pytest.mark.parametrize("name", ROWS)
def test_junk_in_any_field_of_an_allocation_leaves_the_pod_charged(name):
    row = ROWS[name]
    bench = Bench(row.node())
    placed = bench.run(row.container())
    for key in placed.written.keys() & {row.allocated, "hami.io/vgpu-mig-allocations"}:
        for text in spoilt(placed.written[key]):
            fresh = bench.restarted(annotated(placed.pod, {key: text}))
            can_be_journalled(fresh)
            assert fresh.accounts.used["ml"][row.quota] > 0, text


@settings(max_examples=150)
@given(st.sampled_from(list(ROWS)), st.data())
def test_junk_in_limits_and_other_annotations(name, data):
    row = ROWS[name]
    resources = st.sampled_from(EVERY_VENDOR[row.word].spec.resources)
    app = row.container()
    app["resources"]["limits"] |= data.draw(st.dictionaries(resources, st.sampled_from(WORDS), max_size=2))
    annotations = data.draw(st.dictionaries(st.sampled_from([*POD_KEYS, row.allocated]), junk, max_size=2))
    on_node = data.draw(st.dictionaries(st.sampled_from([*NODE_KEYS, row.register or "x"]), junk, max_size=1))
    bench = Bench(annotated(row.node(), on_node))
    bench.see(bench.new_pod(app, annotations=annotations, node="n1", webhook=False))
    for webhook in (True, False):
        with suppress(Invalid):
            if demand := demand_of(bench.new_pod(app, annotations=annotations, webhook=webhook)):
                assert msgspec.json.decode(msgspec.json.encode(demand), type=Demand) == demand
                bench.run(app, annotations=annotations, webhook=webhook)
    can_be_journalled(bench)
