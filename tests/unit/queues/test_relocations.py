"""The scheduler's last check before it evicts a pod to move it, and its records of the places."""

from types import SimpleNamespace

import pytest
from msgspec import convert

from tests.unit.queues.test_moves import PINNED, scattered
from tonnage.model.full_objects import FullNode
from tonnage.scheduling.moves.places import EVICT_SECONDS
from tonnage_scheduler.moves.records import record_key, write_place
from tonnage_scheduler.moves.relocations import Relocations


@pytest.fixture
def planned(monkeypatch):
    """A cluster, the place that is planned in it, and the moves of a scheduler whose watches show it."""
    (cluster, _), listeners = scattered(), []
    cluster.submit("b")
    [place] = cluster.cycle().proposals[0].places
    watch = SimpleNamespace(
        on_node=listeners.append, on_node_gone=lambda _: None, with_holders=lambda _: cluster.kubernetes
    )
    workloads = SimpleNamespace(watch=watch, replica=SimpleNamespace(planner=cluster.planner))
    monkeypatch.setattr("tonnage_scheduler.moves.relocations.unix_time", lambda: cluster.now)
    relocations = Relocations(
        None, workloads, SimpleNamespace(get=cluster.snapshot().moves.movable), lambda: None, False
    )

    def annotate(notes):
        listeners[0](convert({"metadata": {"name": "n0", "annotations": notes}}, FullNode))

    return SimpleNamespace(cluster=cluster, place=place, relocations=relocations, annotate=annotate)


@pytest.mark.parametrize("meanwhile", ["nothing", "taken", "late", "given up"])
def test_a_pod_is_evicted_only_while_its_place_is_kept_and_free(planned, meanwhile):
    moves, uids = planned.relocations.begin([planned.place]), [planned.place.uid]
    if meanwhile == "taken":
        planned.cluster.put("c", 0.25, "n0-0", **PINNED)
    elif meanwhile == "late":
        planned.cluster.now += EVICT_SECONDS
    elif meanwhile == "given up":
        moves.give_up(uids)
    assert moves.has_places_for(uids, uids) == (meanwhile == "nothing")


def test_another_replicas_place_is_kept_for_as_long_as_it_is_recorded(planned):
    place, relocations = planned.place, planned.relocations
    record = {record_key(place): write_place(place)}

    planned.annotate(record)
    assert relocations.resume({place.uid}).places == {place.uid: place}
    planned.annotate({})
    assert relocations.resume({place.uid}) is None
    planned.annotate(record)
    assert not relocations.book.places
