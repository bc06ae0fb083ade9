"""A large cluster's accounts, labels and use, made without a control plane, and always changing."""

import random
from uuid import UUID

from msgspec.structs import replace

from tests.benchmarks.speed import workload
from tonnage.accounts.changes import ClaimChange, HostChange, NodeChange
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Card, Grant, Inventory, Role
from tonnage.model.host import HostResources
from tonnage.model.use import LatestUse, SliceUse, UseReport

NAMESPACES = 200
REPORT_SECONDS = 30
_MODELS = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3"
_NODES_A_LEAF, _LEAVES_A_SPINE = 32, 16


def node_name(number):
    """As long as a cloud's."""
    return f"ip-10-{100 + number // 250}-{number % 250}-117.eu-central-1.compute.internal"


class LargeFleet:
    def __init__(self, accounts, nodes, pods):
        self.accounts, self.use, self.labels = accounts, LatestUse(), {}
        self._random, self._shapes, self._claims = random.Random(0), 0, {}
        for number in range(nodes):
            self._add_node(number)
        self.names = list(self.labels)
        number = 0
        while len(accounts.claims) < pods:
            self._add_pod(number % nodes)
            number += 1
        for name in self.names:
            self.report_use(name)

    def _add_node(self, number):
        name, leaf = node_name(number), number // _NODES_A_LEAF
        size = workload.SLOTS, workload.CARD_MEMORY, 100
        cards = tuple(
            Card(f"GPU-{self._uid()}", "NVIDIA", index, *size, _MODELS[leaf % 2], 0, "hami-core", True, False)
            for index in range(workload.CARDS)
        )
        self.accounts.apply(NodeChange(name, Inventory(cards, unschedulable=self._random.random() < 0.01)))
        self.accounts.apply(HostChange(name, HostResources(128_000, 1 << 20)))
        self._claims[name] = []
        self.labels[name] = {
            "kubernetes.io/hostname": name,
            "fabric.topograph.run/tier-0": f"leaf-{leaf}",
            "fabric.topograph.run/tier-1": f"spine-{leaf // _LEAVES_A_SPINE}",
        }

    def _add_pod(self, number):
        """Bind the next pod of the speed benchmark's workload, if the node has room for it."""
        self._shapes += 1
        name, shape = self.names[number], workload.shape_of(self._shapes)
        loads = self.accounts.loads.get(name, {})
        roomy = [
            card.id
            for card in self.accounts.nodes[name].cards
            if (load := loads.get(card.id)) is None
            or (load.slots < card.slots and load.cores + shape.percent <= 100)
        ]
        if len(roomy) < shape.cards:
            return
        grants = tuple(
            Grant(0, Role.APP, "NVIDIA", card, shape.memory, shape.percent) for card in roomy[: shape.cards]
        )
        # Pods with whole cards form gangs, one under each leaf switch.
        leaf = number // _NODES_A_LEAF
        gang = f"train-{leaf}" if shape.percent == 100 else ""
        team = leaf % NAMESPACES if gang else self._random.randrange(NAMESPACES)
        claim = Claim(
            *(self._uid(), f"team-{team}", f"worker-7d9c5b6f4-{self._shapes}", name, State.BOUND, grants),
            cards={grant.card: grant.load for grant in grants},
            quota={},
            host=HostResources(1000 * shape.cpu, 1024 * shape.gibibytes),
            gang=gang,
            started=self._shapes,
        )
        self._claims[name].append(claim)
        self.accounts.apply(ClaimChange(claim.uid, claim))

    def replace_a_pod(self):
        claims = self._claims[self._random.choice(self.names)]
        if claims:
            old = claims.pop(0)
            claims.append(new := replace(old, uid=self._uid(), started=old.started + 10**6))
            self.accounts.apply(ClaimChange(old.uid, None))
            self.accounts.apply(ClaimChange(new.uid, new))

    def report_use(self, node):
        """Every report has new figures. One pod in sixteen is idle."""
        slices = []
        for claim in self._claims[node]:
            idle = 3600 * claim.uid.startswith("0")
            for card, load in claim.cards.items():
                memory, cores = (
                    self._random.randrange(load.memory),
                    0 if idle else self._random.uniform(0, load.cores),
                )
                slices.append(
                    SliceUse(claim.uid, "app", card, memory, cores, load.memory, load.cores, 3600, idle)
                )
        self.use.add(UseReport(1, node, REPORT_SECONDS, tuple(slices)), now=0)

    def _uid(self):
        return str(UUID(int=self._random.getrandbits(128)))
