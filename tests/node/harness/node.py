"""One test's pods on the real node, and what they say from inside their containers."""

import re

from tests.node.harness.agent import FAR_CARDS, SLOTS
from tests.node.harness.image import IDLE, IMAGE
from tests.node.harness.machine import NODE
from tests.support.recount import slices
from tests.support.waiting import until
from tests.support.world import container

_REPORT = 'echo "$NVIDIA_VISIBLE_DEVICES $CUDA_DEVICE_MEMORY_LIMIT_0"'


def reporter(name="app", *, then=IDLE, **amounts):
    """A container whose first line is its card and memory limit."""
    return container(name, **amounts) | {"image": IMAGE, "command": ["sh", "-c", f"{_REPORT}; {then}"]}


class Node:
    def __init__(self, world, machine):
        self.world, self.machine = world, machine

    async def until_allocatable(self, count):
        async def equal():
            self.machine.check()
            nodes = (await self.world.kube.get("/api/v1/nodes", dict))["items"]
            return [node["status"]["allocatable"].get("nvidia.com/gpu") for node in nodes] == [count]

        await until(equal)

    async def until_serving(self, slots=SLOTS):
        await self.until_allocatable(str(slots * (1 + len(FAR_CARDS))))
        await self.world.until_placeable(NODE)

    async def until_empty(self):
        async def empty():
            return not (await self.world.query(node=NODE))["claims"]

        await until(empty)

    def manifest(self, name, *containers, spec=None, **rest):
        ours = {
            "nodeSelector": {"kubernetes.io/hostname": NODE},
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "restartPolicy": "Never",
        }
        return self.world.manifest(name, *containers, spec=ours | (spec or {}), **rest)

    async def add_pod(self, name, *containers, **rest):
        return await self.world.kube.post(
            self.world.pods_path, self.manifest(name, *containers, **rest), dict
        )

    async def bound(self, name):
        return await self.world.until_pod(name, lambda pod: "nodeName" in pod["spec"])

    async def rejected(self, name):
        """Why the kubelet did not admit the pod."""
        pod = await self.world.until_pod(name, lambda pod: pod["status"]["phase"] == "Failed")
        assert pod["status"]["reason"] == "UnexpectedAdmissionError"
        return pod["status"]["message"]

    async def printed(self, pod, name="app"):
        """The card and the MiB that the container reports."""
        line = (await until(lambda: self.machine.output(pod, name)))[0]
        found = re.fullmatch(r"(\S+) (\d+)m", line)
        assert found, line
        return found[1], int(found[2])

    async def agreed(self, name):
        """By container, once the pod runs: the card and MiB on which it, the pod and the ledger agree."""
        pod = await self.world.running(name)
        names = list(slices(pod))
        annotated = {each: own for each, own in slices(pod).items() if own}
        printed = {each: await self.printed(pod, each) for each in annotated}
        assert printed == {each: (card, memory) for each, [(card, memory, _)] in annotated.items()}

        async def ledger_agrees():
            grants = (await self.world.claims())[name]["grants"]
            assert {names[g["container"]]: (g["card"], g["memory"]) for g in grants} == printed
            return True

        await until(ledger_agrees)
        return printed

    async def charged(self):
        """By card, the MiB that the ledger charges."""
        [account] = (await self.world.query(node=NODE))["nodes"]
        return {card: used["memory"] for card, used in account["used"].items()}

    async def until_charged(self, expected):
        async def equal():
            assert await self.charged() == expected
            return True

        await until(equal)

    def cards_at(self, event, name):
        """The cards that each such event of the pod names."""
        return [list(heard["cards"]) for heard in self.world.heard(event) if heard["pod"] == name]
