"""Prepares an installation whose manifest holds its credentials for a manifest that does not.

It runs before the upgrade is applied, changes no credential, and may run any number of times.
"""

import stamina
import structlog

from tonnage.kube.client import Kube, Rejected, Unanswered
from tonnage_credentials.core.model import Spec
from tonnage_credentials.objects import (
    MUTATING,
    Manifest,
    missing_marks,
    owner_address,
    read,
    secret_address,
    trust_address,
    update,
)

log = structlog.get_logger()

_OLD_ENTRY = "devices.tonnage.io"
_NEW_ENTRIES = ("device-pods.tonnage.io", "other-pods.tonnage.io")
# The API server names the writer of a field after the client's User-Agent.
_FIELD_MANAGER = "tonnage"


# A refusal is tried again too: this pod's role is only moments old, and a write may lose a race.
@stamina.retry(on=(Rejected, Unanswered), attempts=8)
async def hand_over(kube: Kube, spec: Spec) -> None:
    if not (owner := await read(kube, owner_address(spec))):
        log.info("nothing is installed yet")
        return
    for address in (*(secret_address(spec, name) for name in spec.secrets), trust_address(spec)):
        if (found := await read(kube, address)) and (marks := missing_marks(found, owner)):
            await update(kube, address, found, {"metadata": marks})
            log.info("marked to be kept", name=address.name)
    await _carry_ca_bundle(kube)


async def _carry_ca_bundle(kube: Kube) -> None:
    """Sees to it that the webhook which fails closed has its CA at every moment of the upgrade.

    Every way of applying a manifest removes a field that the last manifest had and the new one lacks, so an
    entry cannot keep its `caBundle` under its old name. The new manifest's entries have other names. They are
    added here with the CA and no rules, and the upgrade gives them their rules as it removes the old ones.
    """
    found = await read(kube, MUTATING)
    entries = {entry["name"]: entry for entry in found.get("webhooks", [])}
    if _OLD_ENTRY not in entries:
        return
    required = {key: entries[_OLD_ENTRY][key] for key in ("clientConfig", "sideEffects", "admissionReviewVersions")}
    entries |= {name: {"name": name} | required for name in _NEW_ENTRIES}
    found = await update(kube, MUTATING, found, {"webhooks": list(entries.values())})
    # Server-side apply refuses to change a field that another writer set, so we give up our claim to them.
    writers: list[Manifest] = found["metadata"].get("managedFields", [])
    others = [writer for writer in writers if writer["manager"] != _FIELD_MANAGER]
    if others != writers:
        # The API server takes an empty list for "no change", and one empty entry for "none".
        await update(kube, MUTATING, found, {"metadata": {"managedFields": others or [{}]}})
    log.info("the webhook's CA will be kept")
