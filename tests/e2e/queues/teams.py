"""Teams in one test's namespace: each has a Queue, which its pods name in their label."""

from contextlib import suppress

from tests.support.gangs import member_of
from tests.support.queued_cluster import queue_json
from tests.support.rules import CARD, pods_of, worker
from tests.support.waiting import until
from tonnage.kube.client import Absent
from tonnage.model.queue import QUEUES_PATH

LABEL = "tonnage.io/queue"


class Teams:
    def __init__(self, world):
        self.world, self.names = world, []

    async def add(self, name, *entries, **spec):
        self.names.append(name)
        written = queue_json(name, *entries, **{"namespaces": [self.world.namespace]} | spec)
        await self.world.kube.post(QUEUES_PATH, written, dict)
        await self.until_status(name, observedGeneration=1)

    async def edit(self, name, **spec):
        await self.world.kube.patch(f"{QUEUES_PATH}/{name}", {"spec": spec}, dict)

    async def status(self, name):
        return (await self.world.kube.get(f"{QUEUES_PATH}/{name}", dict)).get("status", {})

    async def until_status(self, name, **fields):
        async def shown():
            status = await self.status(name)
            assert {key: status.get(key) for key in fields} == fields
            return status

        return await until(shown)

    async def submit(self, team, pods, cards=1, *, app="", gang=False, spec=None):
        """A Deployment of pods that each take so many cards, or a part of one."""
        app, world = app or team, self.world
        labels = {"app": app, LABEL: team}
        marks = member_of(app, pods, labels=labels) if gang else {"labels": labels}
        asked = worker(max(int(cards), 1), mem=int(CARD * min(cards, 1)))
        template = world.manifest("", asked, spec=spec, **marks)
        wanted = {"replicas": pods, "selector": {"matchLabels": {"app": app}}, "template": template}
        path = f"/apis/apps/v1/namespaces/{world.namespace}/deployments"
        await world.kube.post(path, {"metadata": {"name": app}, "spec": wanted}, dict)
        world.controllers.append(f"{path}/{app}")

    async def run(self, team, pods, cards=1, **more):
        await self.submit(team, pods, cards, **more)
        await self.until_running(**{more.get("app", team): pods})

    async def until_running(self, **by_app):
        async def counted():
            assert {app: len(await pods_of(self.world, app, "Running")) for app in by_app} == by_app
            return True

        await until(counted)

    async def until_gated(self, app, count):
        async def gated():
            pods = [
                pod for pod in await pods_of(self.world, app, "Pending") if "schedulingGates" in pod["spec"]
            ]
            assert len(pods) == count
            return (pods,)

        return (await until(gated))[0]

    @property
    def evictions(self):
        """The app of each pod that has been evicted."""
        return sorted(event["pod"].partition("-")[0] for event in self.world.heard("pod.preempted"))

    async def remove_all(self):
        for name in self.names:
            with suppress(Absent):
                await self.world.kube.delete(f"{QUEUES_PATH}/{name}")
