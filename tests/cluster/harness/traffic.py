"""Users who carry on while an operator works, and the record of everything that goes wrong for them.

Bare pods keep arriving, since a controller would replace a failed pod and hide it. More arrive than their
quota has room for, so the quota is always being enforced.
"""

import asyncio
import itertools
import json
import time
from contextlib import asynccontextmanager

from tests.cluster.harness.node import CARD_MEMORY
from tests.cluster.harness.waiting import PATIENCE_SECONDS, until
from tests.cluster.harness.workloads import NODE_POLICY, USERS_LABEL, bare_pod, new_namespace, summary
from tests.support.recount import recount
from tonnage.kube.client import JSON, KubeError
from tonnage_cli.cluster import create

POD_MEMORY = 1000
QUOTA = 3 * POD_MEMORY
# More than the quota allows, and few enough to spare a small machine.
_MOST_UNFINISHED = 5
_OVER_QUOTA = "exceeding resource quota"
_ARRIVAL_SECONDS = 1
_PROBE_SECONDS = 0.4
_BURST, _BURST_EVERY = 6, 8


class Traffic:
    def __init__(self, kube, namespace):
        self.namespace = namespace
        self.problems = []
        self.pods = {}  # Every user's, by namespace and name.
        self.created, self.succeeded = [], set()
        self.probes = self.quota_denials = self.most_charged = 0
        self._kube = kube
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self._stopped = asyncio.Event()
        self._reported = set()
        # These lead to the fuller node and to the emptier one, so both get pods.
        self._policies = itertools.cycle(("binpack", "spread"))

    async def until_served(self, count=3):
        """Waits until that many of the pods that are created from now on have run to their end."""
        first = len(self.created)

        def served():
            assert len(self.succeeded.intersection(self.created[first:])) >= count, self._state()
            return True

        await until(f"{count} new pods to succeed", served)

    def nodes_used(self):
        return {self._own(name)["spec"]["nodeName"] for name in self.succeeded}

    def unfinished(self):
        phases = {name: self._own(name).get("status", {}).get("phase") for name in self.created}
        return [name for name, phase in phases.items() if phase not in ("Succeeded", "Failed")]

    def _own(self, name):
        return self.pods.get((self.namespace, name), {})

    def _state(self):
        waiting = [summary(self._own(name)) for name in self.unfinished() if self._own(name)]
        return "\n".join(waiting + self.problems)

    def _report(self, problem):
        if problem not in self._reported:
            self._reported.add(problem)
            self.problems.append(f"{time.strftime('%H:%M:%S')} {problem}")

    async def _every(self, seconds, action):
        for number in itertools.count():
            if self._stopped.is_set():
                return
            await asyncio.gather(action(number), asyncio.sleep(seconds))

    async def _create(self, name, policy="binpack", query=""):
        """Whether it was admitted. The quota's denial is an answer, and anything else an error."""
        started = time.monotonic()
        annotations = {NODE_POLICY: policy}
        pod = bare_pod(self.namespace, name, POD_MEMORY, script="sleep 1", annotations=annotations)
        try:
            stored = await self._kube.post(self._path + query, pod, dict)
        except KubeError as error:
            if _OVER_QUOTA in str(error):
                self.quota_denials += 1
            else:
                self._report(f"creating {name} erred after {time.monotonic() - started:.1f} s: {error}")
            return False
        if stored["spec"]["schedulerName"] != "tonnage-scheduler":
            self._report(f"{name} was stored without passing the webhook")
        return True

    async def _arrive(self, number):
        """In pairs, so that both can pass admission when the quota has room for one."""
        names = [f"pod-{number}-{each}" for each in "ab"][: _MOST_UNFINISHED - len(self.unfinished())]
        admitted = await asyncio.gather(*map(self._create, names, self._policies))
        self.created += itertools.compress(names, admitted)

    async def _probe(self, number):
        """Some go out together, which makes the API server hold connections to every replica."""
        names = [f"probe-{number}-{each}" for each in range(1 if number % _BURST_EVERY else _BURST)]
        await asyncio.gather(*(self._create(name, query="?dryRun=All") for name in names))
        self.probes += len(names)

    async def _watch(self):
        """A watch shows every state that the API server has stored, in order, so no moment is missed."""
        selection = {"labelSelector": USERS_LABEL}
        listing = await self._kube.get("/api/v1/pods", dict, selection)
        self.pods = {_key(pod): pod for pod in listing["items"]}
        version = listing["metadata"]["resourceVersion"]
        while True:  # The server ends each watch after some time.
            query = selection | {"watch": "true", "resourceVersion": version}
            async for line in self._kube.lines(
                "/api/v1/pods", query, accept=JSON, silence=3 * PATIENCE_SECONDS
            ):
                event = json.loads(line)
                assert event["type"] != "ERROR", event
                version = event["object"]["metadata"]["resourceVersion"]
                self.see(event["object"], deleted=event["type"] == "DELETED")

    def see(self, pod, *, deleted=False):
        namespace, name = key = _key(pod)
        before = self.pods.pop(key, {"status": {}})
        if pod["status"]["phase"] == "Failed" and before["status"].get("phase") != "Failed":
            self._report(summary(pod))
        if deleted:
            if namespace == self.namespace:
                self._report(f"{name} was deleted")
            return
        self.pods[key] = pod
        if (namespace, pod["status"]["phase"]) == (self.namespace, "Succeeded"):
            self.succeeded.add(name)
        own = recount(each for (space, _), each in self.pods.items() if space == self.namespace)
        self.most_charged = max(self.most_charged, sum(memory for _, memory, _ in own.values()))
        if self.most_charged > QUOTA:
            self._report(f"bound pods held {self.most_charged} MiB under a quota of {QUOTA}")
        for card, (_, memory, _) in recount(self.pods.values()).items():
            if memory > CARD_MEMORY:
                self._report(f"bound pods held {memory} MiB of {card}")

    async def _finish(self, senders):
        self._stopped.set()
        await asyncio.gather(*senders)

        def drained():
            assert not self.unfinished(), self._state()
            return True

        await until("the last pods to end", drained)


@asynccontextmanager
async def arriving(kube):
    """Pods run before the block starts and after it ends. It then fails if any user had a problem."""
    traffic = Traffic(kube, await new_namespace(kube, "arrivals"))
    metadata = {"namespace": traffic.namespace, "name": "gpu"}
    quota = {"hard": {"limits.nvidia.com/gpumem": str(QUOTA)}}
    await create(kube, {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": quota})
    await _until_quota_holds(kube, traffic.namespace)
    try:
        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(traffic._watch())
            senders = [
                tasks.create_task(traffic._every(_ARRIVAL_SECONDS, traffic._arrive)),
                tasks.create_task(traffic._every(_PROBE_SECONDS, traffic._probe)),
            ]
            await traffic.until_served(1)
            yield traffic
            await traffic.until_served()
            await traffic._finish(senders)
            watch.cancel()
    finally:
        print(
            f"{traffic.namespace}: {len(traffic.succeeded)} of {len(traffic.created)} pods succeeded,",
            f"{traffic.probes} probes, {traffic.quota_denials} denials by the quota,",
            f"at most {traffic.most_charged} of {QUOTA} MiB bound",
        )
        print(*traffic.problems, sep="\n")
    await kube.delete(f"/api/v1/namespaces/{traffic.namespace}/pods")
    assert not traffic.problems, "\n".join(traffic.problems)
    assert traffic.most_charged == QUOTA, "the quota was never full, so nothing shows that it holds"


async def _until_quota_holds(kube, namespace):
    async def denied():
        pod = bare_pod(namespace, "too-large", QUOTA + 1)
        try:
            await kube.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod, dict)
        except KubeError as error:
            if _OVER_QUOTA not in str(error):
                raise
            return True
        return False

    await until("the quota to take effect", denied)


def _key(pod):
    return pod["metadata"]["namespace"], pod["metadata"]["name"]
