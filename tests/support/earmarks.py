"""Builders of victims and earmarks, for the nodes of `ledger_driver.Driver`."""

from msgspec.structs import replace

from tests.builders import ALLOCATED, demand, gpu, pod
from tonnage.api.accounting import Earmark, Reserve
from tonnage.model import keys

DELETING = {"deletionTimestamp": "2025-01-01T00:00:00Z"}


def ranked(made, priority, policy=None):
    return replace(made, spec=replace(made.spec, priority=priority, preemption_policy=policy))


def victim(name, memory=6000, priority=0, on=("n2", "GPU-c"), gang="", **fields):
    annotations = {ALLOCATED: f"{on[1]},NVIDIA,{memory},0:;"} | ({keys.GANG_SIZE: "2"} if gang else {})
    made = pod(
        gpu(memory), name=name, node=on[0], annotations=annotations, labels={keys.POD_GROUP: gang}, **fields
    )
    return ranked(made, priority)


def earmark(ledger, *victims, uid="p", memory=14_000, on="n2"):
    return ledger.apply(Earmark(Reserve(uid, "ml", uid, on, demand(gpu(memory))), victims))
