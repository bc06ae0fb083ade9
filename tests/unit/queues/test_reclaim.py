"""A queue within its share takes back what others have borrowed, and no more."""

import random

import pytest

from tests.support.queued_cluster import QueuedCluster
from tonnage.api.accounting import Earmark, Refused, ReserveGang


@pytest.mark.parametrize("size", [1, 0.5])
@pytest.mark.parametrize(
    ("c_runs", "claimant", "pods", "evictions"),
    [(1, "c", 1, {"b": 1}), (1, "a", 1, {"b": 1}), (0, "a", 2, {})],
)
def test_three_equal_queues(c_runs, claimant, pods, evictions, size):
    cluster = QueuedCluster()
    cluster.add_node("n0", 9, devmem=int(16000 * size))
    for name in "abc":
        cluster.queue(name, guarantee=3)
    for name, count in ("a", 3), ("b", 5), ("c", c_runs):
        cluster.run(name, count, size)
    cluster.submit(claimant, pods, size, gang=pods > 1)

    cluster.settle()

    assert cluster.evictions == evictions


@pytest.mark.parametrize("size", [1, 0.5])
def test_a_queue_takes_back_its_guarantee(size):
    cluster = QueuedCluster(4, 4)
    cluster.queue("a", guarantee=2)
    cluster.queue("b", guarantee=6)
    cluster.run("a", int(8 / size), size)
    cluster.submit("b", int(8 / size), size)

    cluster.settle()

    assert (cluster.column("use"), cluster.evictions) == ({"a": 2, "b": 6}, {"a": 6 / size})


def two_teams(**a):
    cluster = QueuedCluster(4, 4)
    cluster.queue("a", guarantee=4, **a)
    cluster.queue("b", guarantee=4)
    return cluster


def test_priority_takes_nothing_from_another_queues_guarantee():
    cluster = two_teams()
    low, _ = cluster.run("a", 4, priority=-9), cluster.run("b", 4, priority=1000)
    [urgent] = cluster.submit("b", priority=1000)

    assert cluster.settle() == []
    reply = cluster.apply(Earmark(cluster.request(urgent, cluster.accounts.claims[low[0]].node), (low[0],)))
    assert (reply.refused, reply.message) == (Refused.PROTECTED, "queue a is within its share")


def test_priority_does_not_protect_what_was_borrowed_but_says_which_pods_go():
    cluster = two_teams()
    cluster.run("a", 7, priority=1000)
    lowest = cluster.run("a", priority=500)

    cluster.run("b", priority=-9)

    assert cluster.evicted == lowest


def test_priority_preempts_within_a_queue():
    cluster = two_teams()
    cluster.run("a", 4, priority=-9)
    cluster.run("b", 4)

    cluster.run("b", priority=1)

    assert cluster.evictions == {"b": 1}


def test_what_was_lent_comes_back_before_the_queues_own_pods_go():
    cluster = two_teams()
    cluster.run("b", 2, priority=-9)
    cluster.run("a", 6)

    cluster.run("b", 2, priority=1)

    assert cluster.evictions == {"a": 2}


def test_a_gang_takes_from_borrowers_and_from_its_own_queue_at_once():
    cluster = two_teams()
    cluster.run("b", 2, priority=-9)
    cluster.run("a", 6)

    cluster.run("b", 4, gang=True, priority=1)

    assert cluster.evictions == {"a": 2, "b": 2}


def test_a_gang_takes_from_each_borrower_only_down_to_its_share():
    cluster = QueuedCluster(8, 4)
    for name in "abc":
        cluster.queue(name, guarantee=4)
    cluster.run("a", 7)
    cluster.run("b", 5)

    cluster.run("c", 4, gang=True)

    assert cluster.evictions == {"a": 3, "b": 1}


def test_one_pod_takes_from_two_borrowers_on_a_node():
    cluster = QueuedCluster(8)
    for name, cards in ("a", 2), ("b", 2), ("c", 4):
        cluster.queue(name, guarantee=cards)
    cluster.run("a", 5)
    cluster.run("b", 3)

    cluster.run("c", 1, 4)

    assert cluster.evictions == {"a": 3, "b": 1}


def test_the_fewest_cards_are_lost():
    cluster = two_teams()
    cluster.run("a", 6, gang=True)
    singles = cluster.run("a", 2)

    cluster.run("b")

    assert len(cluster.evicted) == 1
    assert cluster.evicted[0] in singles


def test_a_gang_that_has_borrowed_goes_whole_and_does_not_come_back():
    cluster = two_teams()
    cluster.run("a", 8, gang=True)

    cluster.run("b")
    cluster.settle(after=600)

    assert (cluster.evictions, cluster.column("use")) == ({"a": 8}, {"a": 0, "b": 1})


def test_a_pod_that_has_reclaimed_is_not_exposed_by_what_its_queue_borrows_afterwards():
    cluster = QueuedCluster(2, 1)
    cluster.queue("a", guarantee=2)
    cluster.queue("b", guarantee=1)
    cluster.run("c", 1, 2)
    [reclaimer], _ = cluster.run("a", 1, 2), cluster.run("a")
    [claimant] = cluster.submit("b")

    reply = cluster.apply(Earmark(cluster.request(claimant, "n0"), (reclaimer,)))

    assert "has itself evicted pods" in reply.message


def test_the_minimum_runtime_is_inherited_and_both_sides_honour_it():
    cluster = QueuedCluster(2)
    cluster.queue("parent", namespaces=[], minRuntimeSeconds=600)
    cluster.queue("a", parent="parent")
    cluster.queue("b", guarantee=2)
    borrowed, [claimant] = cluster.run("a", 2), cluster.submit("b")

    assert cluster.settle(after=599) == []
    assert cluster.cycle().again_at <= cluster.now + 1
    assert (
        "minimum runtime" in cluster.apply(Earmark(cluster.request(claimant, "n0"), (borrowed[0],))).message
    )
    assert cluster.settle(after=1) == [claimant]


def test_a_siblings_loan_comes_back_under_their_parents_limit():
    cluster = QueuedCluster(4, 4)
    cluster.queue("parent", namespaces=[], guarantee=4, limit=4)
    for name in "ab":
        cluster.queue(name, parent="parent", guarantee=2)
    cluster.run("a", 4)

    cluster.run("b", 2)

    assert cluster.evictions == {"a": 2}


def test_a_department_within_its_share_loses_nothing_to_another():
    cluster = QueuedCluster(8)
    cluster.queue("research", namespaces=[], guarantee=4)
    cluster.queue("vision", parent="research", guarantee=1)
    cluster.queue("ads", guarantee=2)
    cluster.queue("search", guarantee=2)
    cluster.run("vision", 4)
    cluster.run("ads", 4)

    cluster.run("search", 2)

    assert cluster.evictions == {"ads": 2}


def test_a_model_is_borrowed_without_a_guarantee_and_reclaimed_by_model():
    cluster = QueuedCluster(["H100"] * 2, ["T4"] * 2)
    cluster.queue("a", {"model": "T4", "guarantee": 2})
    cluster.queue("b", {"model": "H100", "guarantee": 2})
    cluster.run("a", 4)

    cluster.run("b", 2)

    assert {each.model: each.use for each in cluster.reports["b"].models} == {"H100": 2}


def test_the_writer_checks_the_final_set_of_victims():
    cluster = QueuedCluster(8)
    cluster.queue("a", guarantee=5)
    cluster.queue("b", guarantee=3)
    cluster.queue("c")
    of_a, of_c = cluster.run("a", 6), cluster.run("c", 2)

    def ask(pods, victims):
        uids = cluster.submit("b", pods, gang=True)
        reply = cluster.apply(ReserveGang(tuple(cluster.request(uid, "n0") for uid in uids), tuple(victims)))
        cluster.end(*uids)
        return reply.message

    assert ask(3, [*of_a[:2], of_c[0]]) == "queue a is within its share"
    assert ask(3, [of_a[0], *of_c]) == ""


def test_the_writer_refuses_a_claimant_that_would_end_above_its_share():
    cluster = QueuedCluster(8)
    cluster.queue("a")
    cluster.queue("b")
    borrowed, [claimant] = cluster.run("a", 1, 8), cluster.submit("b", 1, 5)

    reply = cluster.apply(Earmark(cluster.request(claimant, "n0"), tuple(borrowed)))

    assert reply.refused is Refused.PROTECTED
    assert "queue b has only 4 of its share of 4" in reply.message


def test_a_reclaim_that_has_begun_is_finished_though_the_shares_have_changed():
    cluster = QueuedCluster(4)
    cluster.queue("a")
    cluster.queue("b", guarantee=2)
    victims, [claimant] = tuple(cluster.run("a", 4)[:2]), cluster.submit("b", 1, 2)
    request = Earmark(cluster.request(claimant, "n0"), victims)
    assert cluster.apply(request).refused is None
    cluster.queue("b", weight=0)
    assert cluster.apply(request).refused is Refused.PROTECTED

    cluster.end(victims[0])

    assert cluster.apply(request).refused is None


def test_an_earmark_on_cheaper_cards_than_were_estimated_can_be_renewed():
    cluster = QueuedCluster()
    cluster.add_node("large", 1, devmem=32000)
    cluster.queue("a")
    cluster.queue("b", guarantee=2)
    victims = cluster.run("a", 1, 0.25, gpucores=40)
    cluster.add_node("small", 1)
    cluster.run("b", 1, gpucores=70)
    [claimant] = cluster.submit("b", 1, gpucores=70)
    request = Earmark(cluster.request(claimant, "large"), tuple(victims))

    assert [cluster.apply(request).message for _ in range(2)] == ["", ""]


def test_freed_cards_go_to_the_queue_that_stands_lowest_and_not_to_the_oldest_pod():
    cluster = two_teams(minRuntimeSeconds=600)
    running = cluster.run("a", 8)
    cluster.submit("a", 4, priority=0)
    later = cluster.submit("b", 4, priority=-9)

    cluster.end(*running[:2])

    assert cluster.settle() == later[:2]


def test_a_gang_larger_than_its_share_does_not_hold_up_its_queues_guarantee():
    cluster = two_teams()
    cluster.run("a", 8)
    cluster.submit("b", 8, gang=True)
    cluster.settle(after=60)

    cluster.run("b", 2)

    assert cluster.evictions == {"a": 2}


@pytest.mark.parametrize("seed", [*range(20), 20, 23, 67, 137])
def test_any_mix_comes_to_rest_within_its_limits(seed):
    """The writer must grant every proposal, and `settle` fails if evictions go on."""
    rng = random.Random(seed)
    cluster = QueuedCluster(*([rng.choice(["H100", "A100"])] * 4 for _ in range(3)))
    cluster.queue("top", namespaces=[], limit=rng.randint(4, 12))
    for name in "abcd":
        entries = [{"model": "H100", "guarantee": 1, "limit": rng.randint(1, 4)}] * rng.randint(0, 1)
        spec = {"guarantee": rng.randint(1, 3), "reserved": rng.randint(0, 1), "limit": rng.randint(3, 9)}
        cluster.queue(name, *entries, **spec, weight=rng.randint(0, 3), parent="top" * (name in "ab"))
    for _ in range(25):
        pods, cards = rng.randint(1, 3), rng.choice([0.25, 0.5, 1, 1, 2])
        cluster.submit(rng.choice("abcde"), pods, cards, gang=rng.random() < 0.3, priority=rng.randint(0, 2))
        lone = [uid for uid, claim in cluster.accounts.claims.items() if not claim.gang]
        cluster.end(*rng.sample(lone, min(len(lone), rng.randint(0, 2))))
        cluster.settle(after=rng.choice([0, 40]))
        for queue in cluster.reports.values():
            named = sum(each.use for each in queue.models if each.model in queue.limits.keys() - {"other"})
            assert named <= queue.limits.get("H100", 0)
            assert queue.use - named <= queue.limits.get("other", 12)


PINNED = {"tonnage.io/preemptible": "false"}


def test_one_member_that_may_not_be_evicted_does_not_keep_its_gangs_borrowed_cards():
    cluster = QueuedCluster(8)
    cluster.queue("a", guarantee=1)
    cluster.queue("b", guarantee=7)
    first, *rest = cluster.submit("a", 8, gang=True)
    cluster.annotate(first, PINNED)
    cluster.settle()

    cluster.run("b", 1, 7)

    assert sorted(cluster.evicted) == sorted(rest)


def test_pods_that_reclaimed_go_once_unevictable_pods_fill_their_guarantee():
    cluster = two_teams()
    borrowed = cluster.run("c", 8)
    cluster.run("a", 4)
    cluster.end(*(uid for uid in cluster.pods.copy() if uid.startswith("c")))
    cluster.run("a", 4, annotations=PINNED)

    cluster.run("b", 4)

    assert cluster.evictions == {"c": len(borrowed) / 2, "a": 4}


@pytest.mark.parametrize("model", ["", "A100", "H100"])
@pytest.mark.parametrize("parent", ["", "grouping", "stating"])
def test_a_guarantee_with_no_model_is_whole_on_whichever_model_is_needed(model, parent):
    cluster = QueuedCluster(["A100"] * 8, ["H100"] * 8)
    cluster.queue("grouping", namespaces=[])
    cluster.queue("stating", namespaces=[], guarantee=8 * (parent == "stating"))
    cluster.queue("a", guarantee=8, parent=parent, weight=0)
    cluster.queue("idle", guarantee=8)
    cluster.queue("b", {"model": "H100", "limit": 8})
    cluster.run("b", 16)

    cluster.run("a", 1, 8, model=model)

    assert cluster.evictions == {"b": 8}
    assert (cluster.reports["a"].borrowed, cluster.reports["idle"].guarantee) == (0, 8)


def test_a_guarantee_with_no_model_does_not_move_onto_anothers_named_one():
    cluster = QueuedCluster(["A100"] * 4, ["H100"] * 4, ["T4"] * 4)
    cluster.queue("a", guarantee=4)
    cluster.queue("b", {"model": "H100", "guarantee": 4}, {"model": "T4", "limit": 4})
    cluster.run("b", 4, model="H100")
    cluster.submit("a", 4, model="H100")

    assert cluster.settle() == []


def test_work_within_its_guarantee_goes_first_though_its_sibling_has_borrowed():
    cluster = QueuedCluster(8)
    cluster.queue("parent", namespaces=[], minRuntimeSeconds=600)
    for name in "ab":
        cluster.queue(name, parent="parent", guarantee=1)
    cluster.queue("c")
    borrowed, _, guaranteed = cluster.run("a", 8), cluster.submit("c"), cluster.submit("b")

    cluster.end(borrowed[0])

    assert cluster.settle() == guaranteed


@pytest.mark.parametrize("order", [("spare", "light"), ("light", "spare")])
def test_a_queue_is_not_taken_below_its_share_while_another_has_a_whole_pod_too_many(order):
    cluster = QueuedCluster(4, 4, 4)
    for name, weight in ("spare", 0), ("light", 4), ("heavy", 5):
        cluster.queue(name, weight=weight)
    for name in order:
        cluster.run(name, 6)
    cluster.submit("heavy", 12)

    cluster.settle()

    # The shares are 5.33 and 6.67.
    assert cluster.column("use") == {"spare": 0, "light": 6, "heavy": 6}
