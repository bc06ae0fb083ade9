"""The steps that the tests of every controller share."""

import asyncio
import json
from subprocess import PIPE

import yaml

from tests.operators.controllers import EXAMPLES, kubectl_command
from tests.operators.recording import record
from tests.support.gangs import LEAF
from tests.support.waiting import until
from tests.support.world import waiting_reason

SETTINGS = "{admission: {schedulerAliases: [volcano, scheduler-plugins-scheduler]}}"


def example(name):
    """An example's one object, for a test to vary."""
    return yaml.safe_load((EXAMPLES / name).read_text())


def name_of(pod):
    return pod["metadata"]["name"]


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def has_cards(pod):
    return any("nvidia.com/gpu" in each["resources"].get("limits", {}) for each in pod["spec"]["containers"])


class Scene:
    """A `World` whose pods may use any node, as the examples do. So only one exists at a time."""

    def __init__(self, world):
        self.world = world
        self.leaves = {}  # by node

    async def kubectl(self, *words, given=b""):
        command = [*kubectl_command(self.world.stack), "-n", self.world.namespace, *words]
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        output, errors = await process.communicate(given)
        assert process.returncode == 0, errors.decode()
        return output.decode()

    async def apply(self, manifest):
        """Applies an object, or the example with that file name."""
        if isinstance(manifest, str):
            await self.kubectl("apply", "-f", EXAMPLES / manifest)
        else:
            await self.kubectl("apply", "-f", "-", given=json.dumps(manifest).encode())

    async def add_nodes(self, leaves="a", cards=4):
        """Adds a node for each letter, under the leaf switch of that name."""
        # `World` waits for a node to have room unless it is annotated, and a waiting gang may fill it first.
        notes = {"test": "wanted"} if await self.world.pods() else None
        for leaf in leaves:
            node = await self.world.add_node(
                cards=cards, memory=24576, labels={LEAF: leaf}, annotations=notes
            )
            self.leaves[node] = leaf

    def leaves_by(self, label, pods):
        """For each value of the label, the leaves of its pods as one word. The words are sorted."""
        found = {}
        for pod in pods:
            found.setdefault(pod["metadata"]["labels"][label], []).append(
                self.leaves[pod["spec"]["nodeName"]]
            )
        return sorted("".join(sorted(leaves)) for leaves in found.values())

    async def until_waiting(self, count, states=("waiting", "never"), reason="GangWaiting"):
        """The pods with cards that have no node, once there are so many and their gangs have been judged."""

        async def judged():
            pods = [
                pod for pod in await self.world.pods() if has_cards(pod) and "nodeName" not in pod["spec"]
            ]
            reasons = {name_of(pod): waiting_reason(pod) for pod in pods}
            assert len(pods) == count, reasons
            assert all(reason in each for each in reasons.values()), reasons
            page = await self.world.request("tonnage.scheduler.queue", {"namespace": self.world.namespace})
            assert page.get("work"), page
            assert all(work["state"] in states for work in page["work"]), page
            return pods

        return await until(judged)

    async def assert_nothing_was_held(self):
        """The ledger is empty, and its history shows no grant that has since been taken back."""
        assert await self.world.claims() == {}
        assert await self.world.accounts() == ({}, (0, 0))
        assert self.world.heard("claim.") == []

    async def until_running(self, count, without=()):
        """The running pods, once there are so many, none is in `without`, and just they are charged."""

        async def reached():
            everything = await self.world.pods()
            pods = [
                pod
                for pod in everything
                if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
            ]
            states = {name_of(pod): (pod["status"]["phase"], waiting_reason(pod)) for pod in everything}
            assert len(pods) == count, states
            assert not uids(pods) & uids(without), states
            assert set(await self.world.claims()) == {name_of(pod) for pod in pods if has_cards(pod)}
            return pods

        pods = await until(reached)
        await self.world.until_ledger_equals_recount()
        return pods

    async def fail(self, pod):
        """Has the pod's containers crash."""
        crash = {"tonnage.io/simulated-run-seconds": "0", "tonnage.io/simulated-exit-code": "1"}
        await self.world.annotate(name_of(pod), crash)

    async def record(self, scenario):
        await record(self.world, scenario)

    async def clear(self):
        """Leaves no pod that could take the next test's nodes. A deleted namespace admits no new ones."""
        await self.world.kube.delete(f"/api/v1/namespaces/{self.world.namespace}")

        async def empty():
            await self.world.kube.delete(self.world.pods_path)
            return all("deletionTimestamp" in pod["metadata"] for pod in await self.world.pods())

        await until(empty)
