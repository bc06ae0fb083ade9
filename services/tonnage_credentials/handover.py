"""The chart's pre-upgrade hook, which hands the credentials that chart 0.1.0 rendered over to the renewer.

It runs before the upgrade is applied, changes no credential, and may run any number of times.
"""

import time
from collections.abc import Sequence

import stamina
import structlog

from tonnage.kube.client import Kube, Rejected, Unanswered
from tonnage_credentials.core.model import NATS_PASSWORDS, TOKENS, Spec, State, token_secret, user_secret
from tonnage_credentials.core.plan import plan
from tonnage_credentials.generator import RandomGenerator
from tonnage_credentials.objects import MUTATING, Manifest, missing_metadata, owner_address, read, update
from tonnage_credentials.store import Snapshot, addresses

log = structlog.get_logger()

# The API server names the writer of a field after the client's User-Agent.
_FIELD_MANAGER = "tonnage"


# A refusal is tried again too: this pod's role is only moments old, and a write may lose a race.
@stamina.retry(on=(Rejected, Unanswered), attempts=8)
async def hand_over(kube: Kube, spec: Spec, entries: Sequence[str]) -> None:
    """Mark the existing credentials to be kept, add missing Secrets, and carry the webhook's CA over.

    `entries` are the names of the mutating webhooks in the new manifest.
    """
    if not (owner := await read(kube, owner_address(spec))):
        log.info("nothing is installed yet")
        return
    for address in addresses(spec, webhooks=False):
        if (current := await read(kube, address)) and (missing := missing_metadata(current, owner)):
            await update(kube, address, current, {"metadata": missing})
            log.info("marked to be kept", name=address.name)
    await _add_secrets(kube, spec)
    await _carry_ca_bundle(kube, entries)


async def _add_secrets(kube: Kube, spec: Spec) -> None:
    """Create the Secrets that an older chart lacked, so that the new pods need not wait to mount them."""
    snapshot = await Snapshot.take(kube, spec, webhooks=False)
    wanted = plan(spec, snapshot.state, int(time.time()), RandomGenerator())
    # A user's Secret goes first, so that a run which is cut short gives NATS the same password next time.
    candidates = *map(user_secret, spec.nats.users), NATS_PASSWORDS, *map(token_secret, TOKENS)
    names = [name for name in candidates if name in spec.secrets]
    await snapshot.write(
        State({name: wanted.secret(name) for name in names if not snapshot.state.secret(name).data})
    )


async def _carry_ca_bundle(kube: Kube, names: Sequence[str]) -> None:
    """Make sure that the webhook which fails closed has its CA at every moment of the upgrade.

    Every way of applying a manifest removes a field that the last manifest had and the new one lacks, so an
    entry cannot keep its `caBundle` under its old name. The new manifest's entries have other names. They are
    added here with the CA and no rules, and the upgrade gives them their rules as it removes the old ones.
    """
    current = await read(kube, MUTATING)
    entries = {entry["name"]: entry for entry in current.get("webhooks", [])}
    if not entries or entries.keys() == set(names):
        return
    existing_entry = next(iter(entries.values()))
    required = {
        key: existing_entry[key] for key in ("clientConfig", "sideEffects", "admissionReviewVersions")
    }
    entries |= {name: {"name": name} | required for name in names if name not in entries}
    current = await update(kube, MUTATING, current, {"webhooks": list(entries.values())})
    # Server-side apply refuses to change a field that another writer set, so we give up our claim to them.
    writers: list[Manifest] = current["metadata"].get("managedFields", [])
    others = [writer for writer in writers if writer["manager"] != _FIELD_MANAGER]
    if others != writers:
        # The API server takes an empty list for "no change", and one empty entry for "none".
        await update(kube, MUTATING, current, {"metadata": {"managedFields": others or [{}]}})
    log.info("the webhook's CA will be kept")
