"""The node lock that names no pod. It keeps pods from being bound while the node's agent is away.

A kubelet fails any pod that reaches it while no device plugin is connected. The lock is used to prevent that
because every scheduler takes it before it binds, HAMi's too. The agent removes a pause once it serves.
"""

from datetime import timedelta

from tonnage.model import keys
from tonnage.runtime.clock import utc_now

# A pause must end by itself, in case another plugin takes the agent's place.
PAUSE_SECONDS = 60
# HAMi's rule for any lock, which accounting applies to those that name no pod of ours.
LOCK_EXPIRY = timedelta(minutes=5)


def pause_annotations() -> dict[str, str]:
    """Return the node annotations that pause binding to a node.

    The lock is dated back, so that everyone who reads it lets it expire after `PAUSE_SECONDS`.
    """
    taken = utc_now() - LOCK_EXPIRY + timedelta(seconds=PAUSE_SECONDS)
    return {keys.LOCK: taken.strftime("%Y-%m-%dT%H:%M:%SZ")}
