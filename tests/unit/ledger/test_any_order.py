"""Gangs, earmarks, relists and takeovers in any order, even one that no scheduler would choose."""

from collections import Counter
from random import Random

from msgspec.structs import replace

from tests.builders import ALLOCATED, MEMORY, VENDORS, card, exited, gpu, node, pod, quota
from tests.support.ledger_driver import Driver, stopped
from tonnage.api import accounting
from tonnage.deviceplugin.hold_annotations import write_earmark, write_seat
from tonnage.ledger.observations import Gone, PodInDoubt, Relisted, RestoreHolds, Seen, TakeoverPage
from tonnage.model import keys
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy

H100 = f"{MEMORY}[H100]"
LIMITS = {"GPU-a": 16_000, "GPU-b": 16_000, "GPU-c": 16_000, MEMORY: 36_000, H100: 12_000}


class Walk:
    def __init__(self, seed):
        self.random, self.reached = Random(seed), Counter()
        self.pods, self.version, self.sent = {}, 0, []
        self.take_over()

    def step(self):
        steps = [self.create, self.reserve, self.bind, self.earmark] * 3 + [self.change] * 2
        self.random.choice([*steps, self.seat, self.release, self.relist, self.wait, self.take_over])()

    def create(self):
        gang = self.random.choice(["", "", f"g{self.version}"])
        for _ in range(2 if gang else 1):
            apps = [self.container(name) for name in "ab"[: self.random.choice([1, 1, 2])]]
            made = pod(
                *apps,
                inits=[self.container("init")] * (self.random.random() < 0.2),
                name=f"p{self.version}",
                namespace="ml" if gang else self.random.choice(["ml", "ml", "web"]),
                labels={keys.POD_GROUP: gang},
                annotations={keys.GANG_SIZE: "2"} if gang else {},
            )
            self.ledger.see(self.store(made, spec={"priority": self.random.randrange(4)}))

    def reserve(self):
        for chosen in self.some(bound=False):
            self.ask(self.request(chosen))

    def seat(self):
        for chosen in self.some(bound=False):
            gang = chosen.metadata.labels[keys.POD_GROUP]
            members = [other for other in self.pods.values() if other.metadata.labels[keys.POD_GROUP] == gang]
            if gang and len(members) == 2:
                self.ask(accounting.ReserveGang(tuple(map(self.request, members))))

    def earmark(self):
        victims = tuple(chosen.metadata.uid for chosen in self.some(bound=True, most=3))
        for chosen in self.some(bound=False):
            claim = self.ask(accounting.Earmark(self.request(chosen), victims))
            if claim and claim.victims:
                self.ledger.see(self.store(chosen, annotations={keys.EARMARK: write_earmark(claim)}))

    def bind(self):
        """The Binding lands, or is lost, or is not sent yet."""
        held = [c for c in self.ledger.accounts.claims.values() if c.uid in self.pods and c.state != "bound"]
        for claim in self.random.sample(held, min(len(held), 1)):
            chosen = self.pods[claim.uid]
            if claim.gang:
                self.ledger.see(chosen := self.store(chosen, annotations={keys.GANG_SEAT: write_seat(claim)}))
            allowed = self.ask(accounting.Commit(claim.uid, claim.node, chosen.metadata.version))
            if allowed and self.random.random() < 0.7:
                text = "".join(f"{grant.card},NVIDIA,{grant.memory},0:;" for grant in allowed.grants)
                self.ledger.see(
                    self.store(chosen, annotations={ALLOCATED: text}, spec={"node_name": claim.node})
                )

    def release(self):
        for request in self.sent[-self.random.randint(1, 6) :][:1]:
            self.ask(accounting.Release(request.uid, request.node, self.random.choice(["", request.attempt])))

    def change(self, *, watched=True):
        for chosen in self.some(bound=self.random.random() < 0.7):
            if self.random.random() < 0.5:
                observation = self.random.choice([Gone, stopped])(self.pods.pop(chosen.metadata.uid))
            else:
                status = pod(status=exited("init")).status if chosen.spec.node_name else chosen.status
                observation = Seen(self.store(replace(chosen, status=status)))
            if watched:
                self.ledger.apply(observation)

    def relist(self):
        for _ in range(4):
            self.change(watched=False)
        self.ledger.apply(Relisted(Pod, self.some(most=len(self.pods)), self.version))

    def wait(self):
        self.ledger.wait(self.random.choice([1, 11]))

    def take_over(self):
        self.ledger, narrowed = Driver(), quota("h100", gpumem=LIMITS[H100])
        marked = replace(narrowed.metadata, annotations={keys.DEVICE_TYPE: "H100"})
        self.ledger.see(node(card("GPU-c", type="NVIDIA H100"), name="n2"))
        self.ledger.apply(TakeoverPage(self.some(most=len(self.pods))))
        self.ledger.apply(TakeoverPage([quota(gpumem=LIMITS[MEMORY]), replace(narrowed, metadata=marked)]))
        for chosen in self.some():
            self.ledger.apply(PodInDoubt(chosen.metadata.uid, chosen.spec.node_name or "n2"))
        self.ledger.apply(RestoreHolds(60, 30))
        self.reached["earmark resumed"] += bool(self.ledger.accounts.victims)

    def check(self):
        """The limits hold now, and will once every earmark has all that it was promised."""
        claims = [claim for claim in self.ledger.accounts.claims.values() if claim.uid in self.pods]
        staying = [claim for claim in claims if claim.uid not in self.ledger.accounts.victims]
        now = sum((Counter(claim.quota) for claim in claims if claim.namespace == "ml"), Counter())
        later = Counter()
        for claim in claims:
            now.update({name: load.memory for name, load in claim.cards.items()})
        for claim in staying:
            later.update(memory := _memory(claim))
            if claim.namespace == "ml":
                later.update({MEMORY: sum(memory.values()), H100: memory.get("GPU-c", 0)})
        assert all(max(now[account], later[account]) <= limit for account, limit in LIMITS.items()), claims

    def ask(self, request):
        before = self.ledger.state
        reply = self.ledger.apply(request)
        self.reached[type(request).__name__] += not reply.refused
        assert not reply.refused or self.ledger.state == before
        return None if reply.refused else reply.claim

    def request(self, chosen):
        meta, wanted = chosen.metadata, VENDORS.demand(chosen, Policy())
        where, attempt = self.random.choice(["n1", "n2"]), f"try{len(self.sent)}"
        self.sent.append(accounting.Reserve(meta.uid, meta.namespace, meta.name, where, wanted, 30, attempt))
        return self.sent[-1]

    def container(self, name):
        return gpu(self.random.choice([2000, 4000, 6000, 9000]), name)

    def some(self, bound=None, most=1):
        pods = [chosen for chosen in self.pods.values() if bound in (None, bool(chosen.spec.node_name))]
        pods = pods[-6:] if bound is False else pods
        return self.random.sample(pods, min(most, len(pods)))

    def store(self, chosen, annotations=None, spec=None):
        self.version += 1
        annotations = chosen.metadata.annotations | (annotations or {})
        meta = replace(chosen.metadata, resource_version=str(self.version), annotations=annotations)
        self.pods[meta.uid] = replace(chosen, metadata=meta, spec=replace(chosen.spec, **spec or {}))
        return self.pods[meta.uid]


def _memory(claim):
    if not claim.victims:
        return {name: load.memory for name, load in claim.cards.items()}
    inits, apps = Counter(), Counter()
    for grant in claim.grants:
        (inits if grant.role == "init" else apps)[grant.card] += grant.memory
    return inits | apps


def walk(seed):
    made = Walk(seed)
    for _ in range(300):
        made.step()
        made.check()
    return made.reached


def test_no_order_of_commands_passes_a_limit():
    reached = sum(map(walk, range(100)), Counter())

    assert all(reached[kind] for kind in ("Earmark", "ReserveGang", "Commit", "earmark resumed")), reached
