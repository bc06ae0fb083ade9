"""What the view's answers are made from."""

from collections.abc import Mapping
from dataclasses import dataclass

from nats.aio.client import Client

from tonnage.accounts.accounts import Accounts
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.model.use import LatestUse
from tonnage.runtime.settings import Settings

_SYNC_SECONDS = 5.0


@dataclass(frozen=True)
class Sources:
    """The view's clients, and its copies of the cluster's state, which main.py keeps current.

    All of it is unfiltered. A handler must leave out what its `Audience` may not see.
    """

    settings: Settings
    kube: Kube  # as the view's own account, not the caller's
    nats: Client
    replica: Replica
    use: LatestUse  # stale reports are dropped for you
    node_labels: Mapping[str, Mapping[str, str]]  # by node

    async def accounts(self) -> Accounts:
        """Return the ledger's accounts, which must not be kept across an `await`.

        Raises `Unavailable` if no copy is loaded within a few seconds, so that none passes for an empty one.
        """
        await self.replica.wait_until_synced(_SYNC_SECONDS)
        return self.replica.accounts
