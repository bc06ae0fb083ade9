"""Two queues on one node. One borrows up to its limit, and the other keeps coming back for its guarantee."""

from tests.chaos.training import HALF, Job, Training
from tonnage.model.queue import QUEUES_PATH

MODEL, POOL = "L4", "shared"
BORROWER, OWNER = "borrower", "owner"


class Sharing(Training):
    """The borrower has the higher priority, which must count for nothing."""

    pool, namespace, filler_namespace = POOL, OWNER, BORROWER
    jobs = Job("half", 1, HALF, 0, 5), Job("pair", 2, HALF, 0, 3)
    model = MODEL
    # The node has two cards. Its fillers stay for long, so that room seldom comes free by itself.
    fillers, filler_priority, filler_seconds = 5, 500, 6

    async def define_queues(self, kube):
        for name, limit in (BORROWER, "1.5"), (OWNER, "1"):
            spec = {"namespaces": [name], "cards": [{"model": MODEL, "guarantee": "1", "limit": limit}]}
            queue = {"apiVersion": "tonnage.io/v1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}
            await kube.post(QUEUES_PATH, queue, dict)
