"""Segments, the order of ranks, and members that are made later, in the pure cycle."""

from dataclasses import replace as copy_with

import pytest
from msgspec.structs import replace

from tests.support.planned_cluster import HOST, LEAF, SPINE, PlannedCluster, member, near
from tonnage.model.gang import Segment
from tonnage.scheduling.kubernetes.requirements import in_segments
from tonnage.scheduling.workload import Companion

CLIQUE = "nvidia.com/gpu.clique"


def ranked(rank, *levels, **fields):
    """`levels` are the node label and the size of each of its segments."""
    plain = member(f"r{rank}")
    segments = {f"{key} {rank // size}": Segment(key, "", size) for key, size in levels}
    resident = replace(plain.resident, labels=dict.fromkeys(segments, ""))
    needs, size = in_segments(plain.requirements, segments), levels[-1][1] if levels else 0
    return copy_with(plain, requirements=needs, resident=resident, rank=(rank,), segment_size=size, **fields)


def cliques(sizes, **rules):
    """Nodes of one card: `a0`, `a1` and so on in the first clique."""
    cluster = PlannedCluster(**rules)
    for name, size in zip("abcdefghijklmnop", sizes, strict=False):
        for number in range(size):
            cluster.add(f"{name}{number}", 1, {CLIQUE: name})
    return cluster


def nodes(cluster, count):
    return [cluster.node_of(f"r{rank}") for rank in range(count)]


def test_ranks_follow_the_switches_and_then_the_numbers_in_names():
    cluster, names = PlannedCluster(), {"n10": "a", "n2": "a", "n1": "b", "n3": "b"}
    for name, leaf in names.items():
        cluster.add(name, 1, {LEAF: leaf})
    cluster.submit_gang("g", [ranked(rank) for rank in (2, 0, 3, 1)])

    assert (cluster.settle(), nodes(cluster, 4)) == (["g"], ["n2", "n10", "n1", "n3"])


def test_a_gang_too_large_for_the_exact_search_skips_the_domains_that_no_segment_fits():
    cluster = cliques([3, 9, 4, 2, 7, 5, 3, 4])
    cluster.submit_gang("g", [ranked(rank, (CLIQUE, 4)) for rank in range(24)])

    assert cluster.settle() == ["g"]
    assert "".join(node[0] for node in nodes(cluster, 24)) == "bbbbbbbbcccceeeeffffhhhh"


def test_enough_cards_in_the_wrong_domains_start_nothing():
    cluster = cliques([3, 3, 3, 4])
    cluster.submit_gang("g", [ranked(rank, (CLIQUE, 4)) for rank in range(8)])
    assert cluster.settle() == []


def test_segments_nest():
    cluster = PlannedCluster()
    for spine, leaf, size in ("x", "a", 3), ("x", "b", 1), ("y", "c", 2), ("y", "d", 2), ("z", "e", 4):
        cluster.add(leaf, size, {SPINE: spine, LEAF: leaf})
    cluster.submit_gang("g", [ranked(rank, (SPINE, 4), (LEAF, 2)) for rank in range(8)])

    assert (cluster.settle(), "".join(nodes(cluster, 8))) == (["g"], "ccddeeee")


def test_victims_make_room_for_whole_segments():
    cluster = cliques([1, 1, 2, 2], preemption=True)
    for node in "c0", "d0", "d1":
        cluster.fill(node)
    cluster.submit_gang("g", [ranked(rank, (CLIQUE, 2)) for rank in range(4)], priority=9)

    assert (cluster.settle(), sorted(node[0] for node in nodes(cluster, 4))) == (["g"], list("ccdd"))


@pytest.mark.parametrize("full", [(), ("b0", "b1", "a0")])
def test_the_first_replacement_of_a_lost_segment_leaves_room_for_the_rest(full):
    cluster = cliques([1, 2], preemption=True)
    for node in full:
        cluster.fill(node)
    cluster.submit_gang("g", [ranked(0, (CLIQUE, 2))], anchors=(), priority=9)

    assert (cluster.settle(), cluster.node_of("r0")[0]) == (["g"], "b")


def test_expected_members_need_room_and_keep_it_but_are_not_proposed():
    cluster = cliques([2])
    cluster.submit_gang("g", [ranked(0), ranked(1, expected=True), ranked(2, expected=True)])
    assert cluster.cycle().proposals == []

    cluster.add("b0", 1, {CLIQUE: "b"})
    cluster.submit("rival")
    outcome = cluster.cycle()

    assert [[each.member.uid for each in proposal.placements] for proposal in outcome.proposals] == [["r0"]]
    assert outcome.reservations[0].nodes == {"a1", "b0"}


@pytest.mark.parametrize(("preemption", "started"), [(False, []), (True, ["urgent"])])
def test_only_work_that_could_evict_the_gang_takes_the_room_of_its_later_members(preemption, started):
    cluster = cliques([1], preemption=preemption)
    cluster.submit_gang("g", [ranked(1, expected=True)], anchors=())
    cluster.remainders = [cluster.waiting.pop("g")]
    cluster.submit("equal")
    cluster.submit("urgent", priority=9)

    assert cluster.settle() == started


def test_nobody_is_evicted_for_a_gang_whose_launcher_would_then_have_no_room():
    cluster, launcher = PlannedCluster(preemption=True), member("launcher", cpu=3)
    cluster.add("a", 1, cpu=4)
    cluster.fill("a")
    gang = cluster.submit_gang("g", [member("worker", cpu=2)], priority=9)
    cluster.waiting["g"] = with_launcher(gang, launcher)
    assert (cluster.settle(), cluster.evicted) == ([], [])

    cluster.add("cpu", 0, cpu=4)

    assert cluster.settle() == ["g"]


def with_launcher(gang, launcher):
    return copy_with(gang, companions=(Companion(launcher.requirements, launcher.resident),))


def test_a_gang_goes_to_a_node_on_which_its_launcher_fits_beside_it():
    cluster = PlannedCluster()
    cluster.add("a", 1, cpu=2)
    cluster.add("b", 4)
    gang = cluster.submit_gang("g", [member("worker", labels={"app": "w"})])
    cluster.waiting["g"] = with_launcher(gang, member("launcher", cpu=8, affinity=near(HOST, app="w")))

    assert (cluster.settle(), cluster.node_of("worker")) == (["g"], "b")


def test_a_later_launchers_cpu_is_kept():
    cluster = PlannedCluster()
    cluster.add("a", 2, cpu=4)
    gang = copy_with(cluster.submit_gang("g", 1, anchors=("a",)), members=())
    cluster.remainders, cluster.waiting = [with_launcher(gang, member("launcher", cpu=3))], {}
    cluster.submit("large", cpu=2)
    cluster.submit("small", cpu=1)

    assert cluster.settle() == ["small"]


def test_a_short_last_segment_is_replaced_where_only_it_fits():
    cluster = cliques([4, 1])
    for node in "a0", "a1", "a2", "a3":
        cluster.fill(node, gang="g", gang_size=5)
    joiner = cluster.submit_gang("g", [ranked(4, (CLIQUE, 4))], anchors=("a0",))
    cluster.waiting["g"] = copy_with(joiner, gang=replace(joiner.gang, size=5))

    assert cluster.settle() == ["g"]
