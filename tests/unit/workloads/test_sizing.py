"""How many members with cards a declared gang needs."""

import pytest

from tests.builders import container
from tests.unit.workloads.known import made_pod
from tonnage.workloads import keys
from tonnage.workloads.controllers.base import LaterPod
from tonnage.workloads.declaration import Declaration, Group
from tonnage.workloads.sizing import Fellow, Later, size_gang


def declared(size, **fields):
    return Declaration("g", "owner", size, Group("volcano", "g"), **fields)


def worker(index, task="", **rest):
    labels = {keys.POD_INDEX: str(index), keys.VOLCANO_TASK: task}
    return Fellow.of(made_pod(f"w{index}", labels=labels, **rest), has_cards=True)


def launcher(node=""):
    return Fellow.of(made_pod("launcher", container(), node=node), has_cards=False)


def later(index, batch=None):
    return Later(LaterPod(made_pod(), batch or index), declared(1), worker(index), f"seat {index}")


def sized(declaration, waiting, others=(), made_later=()):
    return size_gang(declaration, waiting, [*waiting, *others], made_later)


@pytest.mark.parametrize(
    ("others", "size", "shortage"),
    [
        ([], 3, "has 2 of its 3 members"),
        ([launcher()], 3, "waits for its member launcher, which asks for no card, to get a node"),
        ([launcher("n1")], 2, ""),
        ([worker(9, node="n1")], 2, ""),
    ],
)
def test_a_member_that_needs_no_seat_counts_once_it_has_a_node(others, size, shortage):
    sizing = sized(declared(3), [worker(0), worker(1)], others)
    assert (sizing.size, sizing.shortage) == (size, shortage)


def test_tonnages_own_size_leaves_out_members_without_cards():
    assert sized(declared(3, counts_cardless=False), [worker(0), worker(1)], [launcher("n1")]).shortage


def test_enough_pods_do_not_start_without_each_tasks_minimum():
    gang, workers = declared(3, task_minimums=(("ps", 1),)), [worker(n, "worker") for n in range(3)]
    assert sized(gang, workers).shortage == "has 0 of the 1 members that its task ps needs"
    assert sized(gang, [*workers, worker(3, "ps")]).shortage == ""


def test_members_that_are_made_later_are_expected_unless_their_batch_is_on_its_way():
    one_by_one = sized(declared(4), [worker(0), worker(1)], made_later=[later(n) for n in (1, 2, 3)])
    together = sized(declared(4), [worker(0), worker(1)], made_later=[later(n, "all") for n in (1, 2, 3)])

    assert ([each.entry for each in one_by_one.expected], one_by_one.shortage) == (["seat 2", "seat 3"], "")
    assert (together.expected, together.shortage) == ([], "has 2 of its 4 members")


def launcher_of(run, node="n1"):
    return Fellow.of(made_pod(run, container(), node=node, owner=("Job", run)), has_cards=False)


def test_launchers_of_other_runs_do_not_let_a_gang_start_in_part():
    shared, workers, old = (
        declared(3, sole_owner=False),
        [worker(0), worker(1)],
        [launcher_of("a"), launcher_of("b")],
    )

    assert sized(shared, workers, old).size == 2
    assert size_gang(shared, workers, workers, (), succeeded=old).size == 2
    assert size_gang(shared, workers, [*workers, launcher_of("c", node="")], (), succeeded=old).shortage
