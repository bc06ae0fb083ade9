"""The longest that one command holds the ledger's writer, at ten times a usual size.

A writer that is silent for its lease, 8 s, is replaced. Times are CPU time, of the ledger and of encoding its
changes for the journal.
"""

import time

import msgspec

from tests.builders import ALLOCATED, VENDORS, card, container, gpu, node, pod, quota_json
from tonnage.api.accounting import Earmark, Reserve, ReserveGang
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Gone, Relisted, Reprice, RestoreHolds, Seen
from tonnage.model import keys
from tonnage.model.objects import Pod, ResourceQuota
from tonnage.model.policy import Policy

NODES, CARDS, PODS_A_CARD, QUOTAS = 80, 8, 8, 2000
NATS_MESSAGE = 1 << 20


class Timed:
    def __init__(self):
        self.ledger = Ledger(VENDORS, DevicePluginAdapter(VENDORS), 10)
        self.ledger.apply(RestoreHolds(60, 30), 0)

    def run(self, name, commands):
        times, reply = [], None
        for command in self._with_repricing(commands):
            rehearsed = self._rehearse(command, times) if isinstance(command, ReserveGang) else None
            began = time.process_time()
            result = self.ledger.apply(command, 0, rehearsed)
            msgspec.json.encode(result.changes)
            times.append(time.process_time() - began)
            reply = result.reply
        outcome = f"  {reply.refused}: {reply.message[:60]}" if reply.refused else ""
        print(
            f"{name:64} {len(times):6} steps {1000 * max(times):7.0f} ms at most {sum(times):6.1f} s{outcome}"
        )

    def _rehearse(self, gang, times):
        rehearsed, began = {}, time.process_time()
        for uid, found in self.ledger.rehearse(gang):
            rehearsed[uid] = found
            times.append(time.process_time() - began)
            began = time.process_time()
        return rehearsed

    def _with_repricing(self, commands):
        yield from commands
        while self.ledger.repricing:
            yield Reprice()


def a_node(number, model="H100", memory=24_000):
    cards = (card(f"{number}-{index}", memory, type=f"NVIDIA {model}") for index in range(CARDS))
    return node(*cards, name=f"n{number}")


def running_pods():
    return [
        pod(
            gpu(2000), name=f"p{n}-{c}-{k}", node=f"n{n}", annotations={ALLOCATED: f"{n}-{c},NVIDIA,2000,0:;"}
        )
        for n in range(NODES)
        for c in range(CARDS)
        for k in range(PODS_A_CARD)
    ]


def model_quota(number):
    made = quota_json(f"q{number:04}", gpumem=4 * 10**8)
    made["metadata"]["annotations"] = {keys.DEVICE_TYPE: f"H100, M{number}"}
    return msgspec.convert(made, ResourceQuota)


def reservation(made, on):
    meta = made.metadata
    return Reserve(meta.uid, meta.namespace, meta.name, on, VENDORS.demand(made, Policy()))


def largest_gang(name, containers):
    """As many members, one to a node, as one message can carry."""

    def of(size):
        marks = {"labels": {keys.POD_GROUP: name}, "annotations": {keys.GANG_SIZE: str(size)}}
        members = [pod(*containers, name=f"{name}-{n}", **marks) for n in range(size)]
        return ReserveGang(tuple(reservation(each, f"n{NODES + n}") for n, each in enumerate(members)))

    return of(min(512, NATS_MESSAGE // len(msgspec.json.encode(of(1)))))


def main():
    timed, pods = Timed(), running_pods()
    timed.run("Nodes", (Seen(a_node(number)) for number in range(NODES + 512)))
    timed.run(f"{len(pods)} pods in one namespace", map(Seen, pods))
    timed.run(f"{QUOTAS} model quotas there, at once", (Seen(model_quota(n)) for n in range(QUOTAS)))
    timed.run("A node's cards change their model", [Seen(a_node(0, "A100"))])
    urgent = pod(container(gpu=CARDS), name="urgent")
    urgent = msgspec.structs.replace(urgent, spec=msgspec.structs.replace(urgent.spec, priority=9))
    victims = tuple(each.metadata.uid for each in pods[:1024])
    timed.run("An earmark with 1,024 victims", [Seen(urgent), Earmark(reservation(urgent, "n1"), victims)])
    timed.run("The victims are deleted by force", map(Gone, pods[:1024]))
    crowded = pod(*(gpu(2000, f"c{n}") for n in range(80)), name="crowded")
    timed.run("A pod of 80 containers", [reservation(crowded, f"n{NODES}"), Gone(crowded)])
    gangs = {
        "of whole nodes": [container(gpu=CARDS)],
        "of 25 containers each": [gpu(3000 + 100 * n, f"c{n}") for n in range(25)],
        "of 24 containers that must be rearranged": [
            gpu(memory, f"c{n}") for n, memory in enumerate([6500] * 8 + [7500] * 8 + [10_000] * 8)
        ],
    }
    for number, (name, containers) in enumerate(gangs.items()):
        gang = largest_gang(f"g{number}", containers)
        timed.run(f"A gang of {len(gang.members)} {name}", [gang])
        for member in gang.members:
            timed.ledger.apply(Gone(pod(name=member.name)), 0)
    timed.run("A fresh list that has lost every pod", timed.ledger.observations_in(Relisted(Pod, [], 10)))


if __name__ == "__main__":
    main()
