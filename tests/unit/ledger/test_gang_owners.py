"""Which gang a pod joins: by its owner, and with members that have succeeded."""

import pytest
from msgspec.structs import replace

from tests.builders import ALLOCATED, card, node
from tests.support.gang_pods import bind, edited, member, request_for, start, succeeded, terminating
from tests.support.ledger_driver import takeover
from tonnage.accounts import eviction
from tonnage.api.accounting import ReleaseGang, ReserveGang
from tonnage.ledger.observations import Gone, Relisted
from tonnage.model import keys
from tonnage.model.gang import MAX_OWNERS, read_gang
from tonnage.model.objects import Pod


def joins(ledger, made):
    """Whether the scheduler would place the pod alone, which must be when the writer lets it."""
    answer = ledger.accounts.joins("ml", read_gang(made.metadata))
    assert ledger.apply(request_for(made)).refused == (None if answer else "incomplete")
    ledger.release(made.metadata.uid)
    return answer


def test_a_second_job_is_a_gang_of_its_own(ledger):
    first = start(ledger, member("a", "first"), member("b", "first"))
    assert not joins(ledger, member("c", "second"))

    second = start(ledger, member("c", "second"), member("d", "second"))

    for accounts in (ledger.accounts, takeover(*first, *second).accounts):
        assert [claim.uid for claim in accounts.fellows(accounts.claims["c"])] == ["c", "d"]
        assert eviction.broken_gang(accounts, ["c", "d"]) is None


def test_one_jobs_seats_neither_replace_nor_complete_nor_keep_anothers(ledger):
    for job, names in (("first", "ab"), ("second", "cd")):
        ledger.apply(ReserveGang(tuple(request_for(member(name, job), attempt=job) for name in names)))
    ledger.release("d")
    assert (ledger.commit("a").refused, ledger.commit("c").refused) == (None, "incomplete")

    ledger.apply(ReleaseGang("ml", "g", "second"))

    assert sorted(ledger.claims) == ["a", "b"]


@pytest.mark.parametrize("worker", ["workers", ""])
def test_a_replacement_of_any_owner_joins_even_after_a_takeover(ledger, worker):
    leader, _ = start(ledger, member("a", "leader"), member("b", worker))
    ledger = takeover(leader)

    assert (joins(ledger, member("c", worker)), joins(ledger, member("d", "other"))) == (True, False)


@pytest.mark.parametrize(("second_owner", "small_joins"), [("leader", True), ("workers", False)])
def test_an_owner_too_small_for_a_gang_joins_only_one_of_several_owners(ledger, second_owner, small_joins):
    waiting = member("s", "small"), member("x", "whole"), member("y", "whole")
    ledger.see(*waiting)
    start(ledger, member("a", "workers"), member("b", second_owner))

    assert [joins(ledger, made) for made in waiting] == [small_joins, False, False]


def test_a_rollout_joins_the_running_gang(ledger):
    def replica(name, deployment, revision):
        return member(
            name, f"{deployment}-{revision}", kind="ReplicaSet", labels={"pod-template-hash": revision}
        )

    start(ledger, replica("a", "web", "old"), replica("b", "web", "old"))

    assert (joins(ledger, replica("c", "web", "new")), joins(ledger, replica("d", "api", "new"))) == (
        True,
        False,
    )


@pytest.mark.parametrize("record", [{}, {keys.GANG_OWNERS: "v2;unknown"}])
def test_a_gang_without_a_record_of_its_owners_takes_anyone(record):
    ledger = takeover(member("a", "leader", node="n1", notes={ALLOCATED: "GPU-a,NVIDIA,1000,0:;"} | record))

    assert joins(ledger, member("b", "workers"))


def test_a_gang_of_very_many_owners_lists_none(ledger):
    size = MAX_OWNERS + 1
    start(ledger, *(member(f"m{n}", f"job{n}", size) for n in range(size)))

    assert {claim.owners for claim in ledger.accounts.claims.values()} == {()}


@pytest.mark.parametrize("new_writer", [False, True])
def test_the_rest_of_a_job_runs_after_its_first_members_have_succeeded(ledger, new_writer):
    done = [succeeded(made) for made in start(ledger, *(member(name, "job", 4) for name in "abcd"))]
    ledger.see(*done)
    ledger = takeover(*done) if new_writer else ledger

    assert not joins(ledger, member("other", "next", 4))
    late = member("e", "job", 4)
    assert ledger.apply(request_for(late)).refused is None
    bind(ledger, late)


@pytest.mark.parametrize(
    "end",
    [
        lambda ledger, made: ledger.see(terminating(made)),
        lambda ledger, made: ledger.apply(Gone(made)),
        lambda ledger, made: ledger.apply(Relisted(Pod, [], 99)),
    ],
)
def test_a_member_counts_only_while_its_pod_exists(ledger, end):
    done = succeeded(start(ledger, member("a", "job", 1))[0])
    ledger.see(done)

    end(ledger, done)
    ledger.see(done)

    assert (ledger.accounts.succeeded, list(ledger.accounts.gangs)) == ({}, [])


@pytest.mark.parametrize(
    ("kind", "end"),
    [
        ("Job", lambda made: edited(made, status={"phase": "Failed"})),
        ("Job", lambda made: succeeded(terminating(made))),
        ("StatefulSet", succeeded),
    ],
)
def test_a_member_that_was_only_stopped_does_not_count(ledger, kind, end):
    ledger.see(*map(end, start(ledger, member("a", "o", kind=kind), member("b", "o", kind=kind))))

    assert not joins(ledger, member("c", "o", kind=kind))


def test_bare_pods_begin_a_new_run_once_a_whole_gang_has_succeeded(ledger):
    first, second = start(ledger, member("a"), member("b"))
    ledger.see(succeeded(first), terminating(second))
    assert joins(ledger, member("c"))

    ledger.apply(request_for(member("c")))
    ledger.see(succeeded(bind(ledger, member("c"))))
    assert not joins(ledger, member("d"))

    start(ledger, member("d"), member("e"))
    assert eviction.surplus(ledger.accounts, ledger.accounts.claims["d"]) == 0


def test_a_late_member_keeps_to_the_domain_of_those_that_succeeded(ledger):
    for name, id_ in (("n1", "GPU-a"), ("n2", "GPU-c")):
        made = node(card(id_), name=name)
        ledger.see(replace(made, metadata=replace(made.metadata, labels={"rack": name})))
    first, late = (member(name, "job", 1, notes={keys.REQUIRED_TOPOLOGY: "rack"}) for name in "ab")
    ledger.see(succeeded(*start(ledger, first)))

    assert ledger.accounts.anchors("ml", read_gang(late.metadata)) == ["n1"]
    assert ledger.apply(request_for(late, "n2")).refused == "no-fit"
    ledger.apply(Gone(node(name="n1")))
    assert ledger.apply(request_for(late, "n2")).refused is None
