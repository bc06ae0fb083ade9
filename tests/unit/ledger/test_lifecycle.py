"""The lifecycle's table against the ledger: each kind of command, on the pod `p` at each stage."""

from collections import UserDict

import pytest
from msgspec.structs import replace

from tests.builders import ALLOCATED, card, exited, gpu, node, pod, quota
from tests.support.earmarks import DELETING, earmark, ranked, victim
from tests.support.ledger_driver import Driver, running, stopped
from tonnage.api.accounting import Move
from tonnage.deviceplugin.deleted_pod import annotation_key, write_deleted_pod
from tonnage.ledger import lifecycle
from tonnage.ledger.lifecycle import EVENTS, Cause, Stage, Transition, stage_of
from tonnage.ledger.observations import Expire, Gone, PodInDoubt, PodUnwritable, Seen
from tonnage.model import keys
from tonnage.model.claims import State
from tonnage.model.deleted_pod import DeletedPod
from tonnage.model.devices import Load

CONTAINERS = {"inits": [gpu(6000, "init")]}
PENDING = ranked(pod(gpu(4000), **CONTAINERS), 10)
VICTIMS = [victim(name, on=("n1", "GPU-b")) for name in "vw"]
STILL_RUNNING = DeletedPod("ml", "p", 30, {"GPU-a": Load(1, 4000, 0)}, {}, seen_running="now")


def bound(on="GPU-a", version=2, **fields):
    devices = f"GPU-a,NVIDIA,6000,0:;{on},NVIDIA,4000,0:;"
    return ranked(running(devices, version=version, **CONTAINERS, **fields), 10)


def pending(version):
    return replace(PENDING, metadata=replace(PENDING.metadata, resource_version=str(version)))


def limit_a_model(ledger):
    limited = quota(gpumem=100_000)
    ledger.see(replace(limited, metadata=replace(limited.metadata, annotations={keys.DEVICE_TYPE: "A100"})))


def end_while_the_agent_sees_it_run(ledger):
    records = {annotation_key("p"): write_deleted_pod(STILL_RUNNING)}
    ledger.see(node(card("GPU-a"), card("GPU-b"), annotations=records))
    ledger.apply(stopped(bound()))


def settle_late(ledger):
    ledger.now += 10
    ledger.see(pending(9))


COMMANDS = {
    "reserve": lambda ledger: ledger.reserve(card="GPU-a", attempt="first"),
    "reserve elsewhere": lambda ledger: ledger.reserve(on="n2", attempt="second"),
    "undo": lambda ledger: ledger.release(on="n2", attempt="second"),
    "commit": lambda ledger: ledger.commit(version=5),
    "commit again": lambda ledger: ledger.commit(version=6),
    "commit elsewhere": lambda ledger: ledger.commit(on="n2", version=5),
    "release": lambda ledger: ledger.release(),
    "earmark": lambda ledger: earmark(ledger, "v", "w", memory=15_000, on="n1"),
    "earmark for less": lambda ledger: earmark(ledger, "v", memory=3000, on="n1"),
    "earmark nobody": lambda ledger: earmark(ledger, memory=2000, on="n1"),
    "one victim ends": lambda ledger: ledger.apply(stopped(VICTIMS[0])),
    "the other victim ends": lambda ledger: ledger.apply(stopped(VICTIMS[1])),
    "move": lambda ledger: ledger.apply(Move("p", "n1", 2, 1, "NVIDIA", ("GPU-b",))),
    "wait": lambda ledger: ledger.wait(31),
    "see it change": lambda ledger: ledger.see(pending(9)),
    "settle late": settle_late,
    "too large": lambda ledger: ledger.apply(PodUnwritable("p", 1)),
    "see it bound": lambda ledger: ledger.see(bound()),
    "see it unmoved": lambda ledger: ledger.see(bound(version=3)),
    "see it moved": lambda ledger: ledger.see(bound("GPU-b", version=3)),
    "init finishes": lambda ledger: ledger.see(bound(version=3, status=exited("init"))),
    "see it leave": lambda ledger: ledger.see(bound(version=3, **DELETING)),
    "damage it": lambda ledger: ledger.see(bound(version=3, annotations={ALLOCATED: "junk"})),
    "end": lambda ledger: ledger.apply(stopped(bound())),
    "end unseen": end_while_the_agent_sees_it_run,
    "delete by force": lambda ledger: ledger.apply(Gone(bound())),
    "doubt": lambda ledger: ledger.apply(PodInDoubt("p", "n1")),
    "lose a card": lambda ledger: ledger.see(node(card("GPU-a"))),
    "limit a model": limit_a_model,
}

# How to reach each stage, and a few places from which there are further ways.
HISTORIES = [
    (Stage.NONE, []),
    (Stage.HELD, ["reserve"]),
    (Stage.HELD, ["reserve", "reserve elsewhere"]),
    (Stage.EARMARKED, ["earmark"]),
    (Stage.EARMARKED, ["earmark", "one victim ends"]),
    (Stage.BINDING, ["reserve", "commit"]),
    (Stage.BINDING, ["reserve", "reserve elsewhere", "commit elsewhere", "undo"]),
    (Stage.BOUND, ["see it bound"]),
    (Stage.MOVING, ["see it bound", "move"]),
    (Stage.DELETED, ["see it bound", "delete by force"]),
    (Stage.IN_DOUBT, ["doubt"]),
]


def after(history):
    ledger = Driver()
    ledger.see(PENDING, *VICTIMS)
    for name in history:
        COMMANDS[name](ledger)
    return ledger


class RecordingTable(UserDict):
    def __init__(self):
        super().__init__(EVENTS)
        self.looked_up = set()

    def get(self, transition):
        self.looked_up.add(transition)
        return super().get(transition)


@pytest.mark.parametrize(("stage", "history"), HISTORIES)
def test_each_stage_is_told_from_the_claim_alone(stage, history):
    claims = after(history).accounts.claims

    assert stage_of(claims.get("p") or claims.get("p/n1")) is stage


def test_the_ledger_makes_every_transition_in_the_table_and_no_other(monkeypatch):
    monkeypatch.setattr(lifecycle, "EVENTS", table := RecordingTable())

    for _, history in HISTORIES:
        for name in COMMANDS:
            after([*history, name])

    assert table.looked_up == EVENTS.keys()


@pytest.mark.parametrize("stage", [Stage.BINDING, Stage.MOVING, Stage.IN_DOUBT])
def test_neither_time_nor_a_request_takes_a_claim_from_a_write_that_may_land(stage):
    causes = {Cause.RESERVE, Cause.EARMARK, Cause.RELEASE, Cause.MOVE, Cause.EXPIRY}

    assert not [
        transition for transition in EVENTS if transition.source is stage and transition.cause in causes
    ]


def test_a_transition_that_the_table_lacks_is_made_and_reported(ledger, monkeypatch):
    missing = Transition(Stage.NONE, Cause.SEEN_ON_NODE, Stage.BOUND)
    monkeypatch.delitem(EVENTS, missing)

    result = ledger.ledger.apply(Seen(bound()), 0)

    assert (result.unlisted, [event.event for event in result.events]) == ([missing], ["claim.bound"])
    assert ledger.accounts.claims["p"].state is State.BOUND
    assert ledger.ledger.apply(Expire(), 0).unlisted == []
