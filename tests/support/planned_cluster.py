"""A planner's accounts, filled by hand, for tests of gang placement and preemption."""

from msgspec.structs import replace

from tests.builders import VENDORS, card, demand, gpu, inventory
from tonnage.accounts.changes import ClaimChange, NodeChange, QuotaChange
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.model.claims import State
from tonnage.model.quota import Limit
from tonnage.scheduling.planner import Planner

WHOLE = 16000


class PlannedCluster:
    """The cards of node `a` are `a-0`, `a-1` and so on, of 16000 MiB each."""

    def __init__(self):
        self.planner = Planner(VENDORS)
        self.accounts = self.planner.accounts
        self.labels = {}

    def add(self, name, cards, labels=None):
        """`cards` is a number of A100s, or a list of models."""
        models = ["A100"] * cards if isinstance(cards, int) else cards
        made = (card(f"{name}-{number}", type=f"NVIDIA {model}") for number, model in enumerate(models))
        self.accounts.apply(NodeChange(name, inventory(*made)))
        self.labels[name] = {"kubernetes.io/hostname": name} | (labels or {})

    def limit(self, resource, amount, model=""):
        """Set it before any pod runs."""
        account = f"{resource}[{model}]" if model else resource
        limit = Limit(amount, "q", resource, (model,)) if model else Limit(amount, "q")
        self.accounts.apply(QuotaChange("ml", self.accounts.limits.get("ml", {}) | {account: limit}))

    def run(self, uid, on, memory=WHOLE, namespace="ml", **fields):
        """A bound pod on the card `on`."""
        wanted = demand(gpu(memory))
        request = Reserve(uid, namespace, uid, on.rpartition("-")[0], wanted)
        claim = build_hold(
            self.accounts, VENDORS.quota_charges, request, (wanted.asks[0].grant(on, memory, 0),)
        )
        self.accounts.apply(ClaimChange(uid, replace(claim, **{"state": State.BOUND} | fields)))

    def free(self, on):
        load = self.accounts.loads.get(on.rpartition("-")[0], {}).get(on)
        return WHOLE - (load.memory if load else 0)
