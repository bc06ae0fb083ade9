"""Keeps on disk what each pod on the node is charged, for when the pod is no longer in Kubernetes.

A pod may be deleted by force while the agent is down. Its containers are then known only by its UID.
"""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

import structlog

from tonnage.deviceplugin.allocations import decode_allocation
from tonnage.deviceplugin.deleted_pod import annotation_key, read_deleted_pods, write_deleted_pod
from tonnage.deviceplugin.pods import read_pod
from tonnage.model.charge import held_loads
from tonnage.model.deleted_pod import DeletedPod, seconds_left
from tonnage.model.errors import Invalid
from tonnage.model.objects import Pod
from tonnage.vendors.registry import Vendors
from tonnage_agent.cards.scan import VENDOR
from tonnage_agent.kubelet.device_ids import Cards

log = structlog.get_logger()

# In the kubelet's plugin folder, where it leaves subfolders alone. The name has the format's version.
FOLDER = "tonnage-charges.v1"


def charge_of(pod: Pod, vendors: Vendors, cards: Cards) -> DeletedPod | None:
    """Return the record that would stand for the pod if it were deleted, or None if it has no NVIDIA card."""
    info = read_pod(vendors, pod)
    if not info.allocations.get(vendors[VENDOR].spec.allocated_key):
        return None
    try:
        grants = decode_allocation(vendors, info.allocations, info.asks, cards)
    except Invalid:
        return None  # The agent serves no pod whose cards it cannot read.
    loads = held_loads(grants, init_done=info.shrunk)
    quota = vendors.quota_charges.cost(grants, cards, init_done=info.shrunk)
    seconds = seconds_left(info)
    return DeletedPod(info.namespace, info.name, seconds, loads, quota, info.traits)


class ChargeStore:
    """The charges of the node's pods by UID, in memory and in a file each."""

    def __init__(self, plugin_dir: Path, vendors: Vendors, cards: Callable[[], Cards]) -> None:
        self._folder = plugin_dir / FOLDER
        self._vendors = vendors
        self._cards = cards
        self.by_uid: dict[str, DeletedPod] = {}
        self._saved: dict[str, DeletedPod] = {}

    def on_update(self, pod: Pod) -> None:
        """Remember the pod's charge as it is now."""
        if charge := charge_of(pod, self._vendors, self._cards()):
            self.by_uid[pod.metadata.uid] = charge

    def load(self) -> None:
        """Read the saved charges. It reads the disk, so call it off the event loop."""
        texts = {annotation_key(p.stem): p.read_text(errors="replace") for p in self._folder.glob("*.json")}
        self._saved = {uid: charge for uid, charge in read_deleted_pods(texts).items() if charge}
        self.by_uid = dict(self._saved)

    async def save(self) -> None:
        """Bring the files up to date, if any charge has changed. A failure is only logged."""
        if (charges := dict(self.by_uid)) != self._saved:
            try:
                await asyncio.to_thread(self._write, charges)
            except OSError as error:
                log.warning("cannot save the pods' charges", error=str(error))
            self._saved = charges

    def _write(self, charges: Mapping[str, DeletedPod]) -> None:
        self._folder.mkdir(exist_ok=True)
        for path in self._folder.iterdir():
            if path.stem not in charges:
                path.unlink()
        for uid, charge in charges.items():
            path = self._folder / f"{uid}.json"
            if charge != self._saved.get(uid) or not path.exists():
                (new := path.with_suffix(".new")).write_text(write_deleted_pod(charge))
                new.replace(path)
