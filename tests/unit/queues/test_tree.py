"""Whatever is stored, the tree is sound, and a faulty queue harms only itself."""

import pytest
from msgspec import convert, json
from msgspec.structs import replace

from tests.builders import card, inventory
from tests.support.queued_cluster import QueuedCluster, queue_json
from tonnage.accounts.queues.building import build_tree
from tonnage.accounts.queues.specs import read_spec
from tonnage.ledger.observations import Gone, Relisted, Seen
from tonnage.model.queue import IMPLICIT, Namespace, Queue


def reasons(cluster):
    queues = cluster.accounts.queues.tree.queues
    return {
        name: [each.reason for each in queue.problems] for name, queue in queues.items() if queue.problems
    }


@pytest.fixture
def cluster():
    cluster = QueuedCluster(8, 8)
    cluster.queue("research", namespaces=[], guarantee=8)
    cluster.queue("vision", parent="research", guarantee=4)
    cluster.queue("speech", parent="research", guarantee=4)
    cluster.queue("ads", guarantee=8)
    return cluster


SOUND = {"research": 8, "vision": 4, "speech": 4, "ads": 8}


def test_a_queue_with_an_unknown_parent_gets_what_the_others_leave(cluster):
    cluster.queue("lost", parent="nobody", guarantee=8)

    assert cluster.column("guarantee") == SOUND | {"lost": 0}
    assert reasons(cluster) == {"lost": ["UnknownParent", "GuaranteeScaledDown"]}
    assert [event.source for event in cluster.events if event.event == "queue.invalid"] == ["lost"] * 2


def test_a_cycle_is_broken_at_the_queue_that_was_edited(cluster):
    cluster.queue("research", namespaces=[], guarantee=8, parent="vision")

    assert cluster.column("guarantee") == SOUND
    assert reasons(cluster) == {"research": ["ParentCycle"]}


def test_an_old_queue_that_is_raised_past_its_parent_takes_nothing_from_its_sibling(cluster):
    cluster.queue("vision", parent="research", guarantee=7)

    assert cluster.column("guarantee") == SOUND
    assert reasons(cluster) == {"vision": ["GuaranteeExceedsParent"]}


def test_guarantees_follow_the_healthy_fleet(cluster):
    cluster.add_node("n1", 8, health=False)
    assert cluster.column("guarantee") == {name: cards / 2 for name, cards in SOUND.items()}
    assert reasons(cluster) == {name: ["GuaranteeScaledDown"] for name in SOUND}

    cluster.add_node("n1", 8)
    assert (cluster.column("guarantee"), reasons(cluster)) == (SOUND, {})


@pytest.mark.parametrize("written", ["4.5", 4.5, " 4.5 ", "4500m"])
def test_an_amount_may_be_written_in_any_usual_way(written):
    cluster = QueuedCluster(8)
    cluster.queue("a", guarantee=written)

    assert (cluster.column("guarantee"), reasons(cluster)) == ({"a": 4.5}, {})


@pytest.mark.parametrize("written", ["lots", -1, "4,5", True, [4], "1e99", ""])
def test_a_limit_that_is_no_number_is_reported_and_allows_nothing(written):
    cluster = QueuedCluster(8)
    cluster.queue("a", limit=written)
    cluster.submit("a")

    assert cluster.settle() == []
    assert "cards[0].limit must be a number of cards" in cluster.reports["a"].problems[0]


def test_a_guarantee_for_every_other_model_is_of_what_named_guarantees_leave():
    cluster = QueuedCluster(["H100"] * 4, ["A100"] * 8)
    cluster.queue("a", {"model": "H100", "guarantee": 4})
    cluster.queue("b", guarantee=6)

    models = {name: {m.model: m.guarantee for m in each} for name, each in cluster.column("models").items()}
    assert (models, reasons(cluster)) == ({"a": {"H100": 4}, "b": {"other": 6}}, {})


def test_a_parent_that_names_no_model_covers_a_child_that_does():
    cluster = QueuedCluster(["H100"] * 8, ["A100"] * 8)
    cluster.queue("parent", namespaces=[], guarantee=8)
    cluster.queue("child", {"model": "H100", "guarantee": 7}, parent="parent")

    assert (cluster.column("guarantee"), reasons(cluster)) == ({"parent": 8, "child": 7}, {})


def test_a_model_that_no_card_has_is_reported():
    cluster = QueuedCluster(8)
    cluster.queue("a", {"model": "A10", "limit": 1})

    assert reasons(cluster) == {"a": ["UnknownModel"]}


def test_a_parent_that_lists_namespaces_still_limits_them():
    cluster = QueuedCluster(8)
    cluster.queue("parent", limit=2)
    cluster.queue("child", parent="parent")
    cluster.submit("parent", 3)

    assert len(cluster.settle()) == 2
    assert reasons(cluster) == {"parent": ["NotALeaf"]}


def test_use_follows_a_namespace_from_queue_to_queue_and_nothing_is_evicted():
    cluster = QueuedCluster(8)
    cluster.queue("team", namespaces=[], namespaceSelector={"matchLabels": {"team": "x"}}, limit=1)
    cluster.queue("other")
    cluster.run("ml", 3)
    assert cluster.column("use") == {"team": 0, "other": 0, IMPLICIT: 3}

    cluster.apply(Seen(convert({"metadata": {"name": "ml", "labels": {"team": "x"}}}, Namespace)))
    assert cluster.column("use") == {"team": 3, "other": 0}

    cluster.settle()
    cluster.apply(Gone(convert(cluster.queues["team"], Queue)))
    cluster.settle()
    assert (cluster.column("use"), cluster.evicted) == ({"other": 0, IMPLICIT: 3}, [])


def test_a_list_shows_which_queues_have_gone(cluster):
    for each in cluster.ledger.observations_in(Relisted(Queue, [convert(cluster.queues["ads"], Queue)], 9)):
        cluster.apply(each)

    assert list(cluster.reports) == ["ads"]
    assert set(cluster.planner.accounts.queues.shares) == {"ads", IMPLICIT}


def test_a_label_picks_among_the_queues_that_list_the_namespace():
    cluster = QueuedCluster(8)
    cluster.queue("first", namespaces=["ml"])
    cluster.queue("second", namespaces=["ml"])
    cluster.queue("foreign", guarantee=4)
    cluster.run("ml")
    cluster.run("ml", 2, label="second")
    cluster.submit("ml", label="foreign")

    assert cluster.settle() == []
    assert cluster.column("use") == {"first": 1, "second": 2, "foreign": 0}


def test_a_harmless_edit_does_not_hand_a_guarantee_to_a_faulty_sibling(cluster):
    cluster.queue("vision", parent="research", guarantee=8)
    faulty = {"type": "Ready", "status": "False", "reason": "GuaranteeExceedsParent", "message": ""}
    reported = {"status": {"observedGeneration": 2, "conditions": [faulty]}}
    cluster.apply(Seen(convert(cluster.queues["vision"] | reported, Queue)))

    cluster.queue("speech", parent="research", guarantee=4, weight=2)

    assert cluster.column("guarantee") == SOUND


@pytest.mark.parametrize(("types", "all_fit"), [(10, True), (100, False)])
def test_the_tree_fits_one_message_however_many_models_there_are(types, all_fit):
    sample = inventory(card("c")).cards[0]
    fleet = {replace(sample, type=f"NVIDIA M{number}"): 1000 for number in range(types)}
    specs = []
    for n in range(300):
        named = ({"model": f"M{(n + step) % types}, M{(n + 7 * step) % types}"} for step in (1, 2))
        written = queue_json(f"q{n}", *named, guarantee=2, reserved=1, limit=9)
        specs.append(read_spec(convert(written, Queue)))

    tree = build_tree(specs, fleet, 0)

    assert len(json.encode(tree)) < 750_000
    assert (len(tree.queues) == 301) == all_fit
