"""Builders of gangs' pods and requests, for a `ledger_driver.Driver` with cards of 16000 MiB."""

from msgspec.structs import replace

from tests.builders import ALLOCATED, VENDORS, gpu, pod
from tests.support.earmarks import ranked
from tonnage.api.accounting import Reserve, ReserveGang
from tonnage.deviceplugin.gang_annotations import write_owners
from tonnage.model import keys
from tonnage.model.policy import Policy


def member(
    name, owner="", size=2, memory=1000, priority=0, kind="Job", gang="g", notes=None, labels=None, **fields
):
    """A pod of a gang. Its controller has `owner` as both name and UID."""
    owners = [{"kind": kind, "name": owner, "uid": owner, "controller": True}] if owner else []
    made = pod(
        gpu(memory),
        name=name,
        labels={keys.POD_GROUP: gang} | (labels or {}),
        annotations={keys.GANG_SIZE: str(size)} | (notes or {}),
        ownerReferences=owners,
        **fields,
    )
    return ranked(made, priority)


def request_for(made, on="n1", cards=(), attempt="one"):
    meta = made.metadata
    return Reserve(
        meta.uid, meta.namespace, meta.name, on, VENDORS.demand(made, Policy()), 30, attempt, cards
    )


def edited(made, notes=None, **parts):
    """The pod's next version, with more annotations and with other `metadata`, `spec` or `status` fields."""
    meta = made.metadata
    newer = {"resource_version": str(meta.version + 1), "annotations": meta.annotations | (notes or {})}
    parts["metadata"] = newer | parts.get("metadata", {})
    return replace(made, **{name: replace(getattr(made, name), **fields) for name, fields in parts.items()})


def succeeded(made):
    return edited(made, status={"phase": "Succeeded"})


def terminating(made):
    return edited(made, metadata={"deletion_timestamp": "2025-01-01T00:00:00Z"})


def bind(ledger, made):
    """Commits the pod's hold and shows the ledger its Binding. Returns the bound pod."""
    node = ledger.accounts.claims[made.metadata.uid].node
    reply = ledger.commit(made.metadata.uid, node, made.metadata.version)
    assert reply.refused is None, reply.message
    devices = "".join(f"{grant.card},NVIDIA,{grant.memory},0:;" for grant in reply.claim.grants)
    ledger.see(
        bound := edited(made, {ALLOCATED: devices} | write_owners(reply.claim), spec={"node_name": node})
    )
    return bound


def start(ledger, *pods, on="n1"):
    """Starts these pods as one gang, and returns them bound."""
    ledger.see(*pods)
    assert ledger.apply(ReserveGang(tuple(request_for(made, on) for made in pods))).refused is None
    return [bind(ledger, made) for made in pods]
