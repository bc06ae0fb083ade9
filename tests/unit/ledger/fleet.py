"""A planner's books, filled by hand, for tests of seating and preemption."""

from msgspec.structs import replace

from tests.builders import VENDORS, card, demand, gpu, inventory
from tonnage.ledger.books import ClaimChange, NodeChange, QuotaChange, State
from tonnage.ledger.commands import Reserve
from tonnage.ledger.holds import hold
from tonnage.ledger.planner import Planner
from tonnage.model.quota import Limit

WHOLE = 16000


class Room:
    """The cards of node `a` are `a-0`, `a-1` and so on, of 16000 MiB each."""

    def __init__(self):
        self.planner = Planner(VENDORS)
        self.books = self.planner.books
        self.labels = {}

    def add(self, name, cards, labels=None):
        """`cards` is a number of A100s, or a list of models."""
        models = ["A100"] * cards if isinstance(cards, int) else cards
        made = (card(f"{name}-{number}", type=f"NVIDIA {model}") for number, model in enumerate(models))
        self.books.apply(NodeChange(name, inventory(*made)))
        self.labels[name] = {"kubernetes.io/hostname": name} | (labels or {})

    def limit(self, resource, amount, model=""):
        """Set it before any pod runs."""
        account = f"{resource}[{model}]" if model else resource
        limit = Limit(amount, "q", resource, (model,)) if model else Limit(amount, "q")
        self.books.apply(QuotaChange("ml", self.books.limits.get("ml", {}) | {account: limit}))

    def run(self, uid, on, memory=WHOLE, namespace="ml", **fields):
        """A bound pod on the card `on`."""
        wanted = demand(gpu(memory))
        request = Reserve(uid, namespace, uid, on.rpartition("-")[0], wanted)
        claim = hold(self.books, VENDORS.tariff, request, (wanted.asks[0].grant(on, memory, 0),))
        self.books.apply(ClaimChange(uid, replace(claim, **{"state": State.BOUND} | fields)))

    def free(self, on):
        load = self.books.loads.get(on.rpartition("-")[0], {}).get(on)
        return WHOLE - (load.memory if load else 0)
