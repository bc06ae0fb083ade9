"""What is granted, used, idle, free and stranded."""

from random import Random

import msgspec
import pytest

from tests.builders import card, node_json
from tests.support.filled_ledger import ledger_of, page_of, printed, tenant
from tonnage.accounts.changes import HostChange
from tonnage.model.host import HostResources
from tonnage.model.use import LatestUse, SliceUse, UseReport
from tonnage.views.cards import CardFilter, Use, card_report
from tonnage_cli.operate import top_view


def using(uid, on, memory, cores, idle=0):
    return SliceUse(uid, "main", on, memory, cores, memory, cores, 3600, idle)


def reported(node, *slices):
    use = LatestUse()
    use.add(UseReport(1, node, 30, slices), now=0)
    return use


def report(ledger, use=None, **choice):
    return card_report(page_of(ledger), CardFilter(**choice), use)


@pytest.fixture
def ledger():
    nodes = [node_json(card("a0"), card("a1")), node_json(card("b0"), card("b1"), name="n2")]
    pods = [
        tenant("p", "a0", 8000, 30),
        tenant("q", "a0", 4000, 10, namespace="web"),
        tenant("r", "a1", 4000),
    ]
    return ledger_of(nodes, pods)


def test_free_room_is_counted_in_parts_whole_cards_and_whole_nodes(ledger):
    total = report(ledger).capacity.total

    assert (total.cards, total.granted, total.free, total.stranded) == (4, 1, 3, 0)
    assert (total.free_cards, total.free_nodes) == (2, 1)


def test_memory_is_stranded_on_a_card_with_no_cores_or_slots_left():
    nodes = [node_json(card("a0"), card("a1", count=1))]
    total = report(ledger_of(nodes, [tenant("p", "a0", 4000, 100), tenant("q", "a1", 8000)])).capacity.total

    assert (total.granted, total.stranded, total.free) == (0.75, 1.25, 0)


@pytest.mark.parametrize(
    ("cpu", "memory", "stranded"), [(999, 4096, 2), (4000, 1023, 2), (1000, 1024, 0)], ids=str
)
def test_cards_are_stranded_on_a_node_with_no_cpu_or_memory_left(ledger, cpu, memory, stranded):
    ledger.accounts.apply(HostChange("n2", HostResources(cpu, memory)))

    total = report(ledger, node="n2").capacity.total

    assert (total.stranded, total.free_cards, total.free_nodes) == (stranded, 2 - stranded, 1 - stranded // 2)


def test_a_node_with_a_broken_card_is_not_a_whole_free_node():
    total = report(ledger_of([node_json(card("a0"), card("a1", health=False))])).capacity.total

    assert (total.free, total.closed, total.free_cards, total.free_nodes) == (1, 1, 1, 0)


def test_use_stands_beside_grant_and_what_is_not_measured_is_not_unused(ledger):
    found = report(ledger, reported("n1", using("p", "a0", 2000, 20), using("q", "a0", 400, 0, idle=7200)))

    ml, web = found.capacity.namespaces
    assert (ml.pods, ml.granted, ml.measured, ml.memory_used, ml.cores_used) == (2, 0.75, 0.5, 0.125, 0.2)
    assert (ml.idle, web.idle, found.capacity.total.idle) == (0, 0.25, 0.25)
    assert [each.use for each in found.cards] == [Use(2400, 20, 0), None, None, None]
    text = printed(lambda console: top_view.draw(found, console, 64))
    assert "ml/p web/q (idle)" in text
    headings, model = (line.split() for line in text.splitlines()[2:4])
    assert (headings[4:7], model[5:8]) == (["Taken", "Measured", "Used"], ["25%", "19%", "4%"])
    assert ["web", "1", "0.25", "0.25", "0.03", "0.00", "0.25"] in [
        line.split() for line in text.splitlines()
    ]


def test_a_report_says_nothing_of_other_nodes_pods_or_of_cards_that_a_pod_lacks(ledger):
    for use in reported("n2", using("p", "a0", 2000, 20)), reported("n1", using("p", "a1", 2000, 20)):
        assert report(ledger, use).capacity.total.measured == 0


def test_a_stale_report_is_unknown_use(ledger):
    use = reported("n1", using("p", "a0", 2000, 0, idle=7200))

    use.drop_stale(89)
    assert report(ledger, use).capacity.total.idle == 0.5
    use.drop_stale(90)
    assert report(ledger, use).capacity.total.measured == 0


def test_a_namespace_sees_the_whole_clusters_room_and_no_other_name(ledger):
    use = reported("n1", using("q", "a0", 400, 0))

    for namespace, cards in ("ml", 2), ("holds-nothing", 0):
        found = report(ledger, use, namespace=namespace)

        assert (len(found.cards), found.capacity.total.free) == (cards, 3)
        assert b"web" not in msgspec.json.encode(found)
        assert "Over all namespaces" in printed(lambda console: top_view.draw(found, console, 64))  # noqa: B023


@pytest.mark.parametrize("seed", range(10))
def test_the_parts_add_up_to_the_cards_and_the_namespaces_to_what_is_granted(seed):
    random = Random(seed)
    nodes, pods = [], []
    for node in "n1", "n2", "n3":
        ids = [f"{node}-{number}" for number in range(4)]
        made = (card(id_, type=random.choice(["T4", "A100"]), health=random.random() > 0.2) for id_ in ids)
        nodes.append(node_json(*made, name=node))
        for id_ in ids:
            for number in range(random.randrange(3)):
                size = random.randint(1, 8000), random.choice([0, 50])
                pods.append(tenant(f"{id_}-{number}", id_, *size, node=node, namespace=random.choice("abc")))

    capacity = report(ledger_of(nodes, pods)).capacity

    for each in capacity.total, *capacity.models:
        assert each.granted + each.free + each.stranded + each.closed == pytest.approx(each.cards, abs=1e-4)
    assert sum(each.granted for each in capacity.namespaces) == pytest.approx(
        capacity.total.granted, abs=1e-4
    )
    assert capacity.total.cards == 12
