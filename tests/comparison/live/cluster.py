"""The stack's API server, where the tool stands in for users, kubelets and device plugins."""

import re
from copy import deepcopy
from dataclasses import dataclass

from tests.comparison.cases.registration import node_manifest
from tests.comparison.live.http import Endpoint, until
from tests.comparison.model import Case, Json
from tests.comparison.pods import containers, roles
from tests.comparison.vendors import LOCKS

_MARK = "tonnage.io/comparison"
_AT_ONCE = {"gracePeriodSeconds": 0}
_SCORE = re.compile(r"([-\w.]+):(-?[\d.]+)")


def _path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


@dataclass(frozen=True)
class Cluster:
    api: Endpoint

    async def open_namespace(self, name: str) -> None:
        """An exempt one, since its pods have been through one side's admission already."""
        metadata = {"name": name, "labels": {"hami.io/webhook": "ignore"}}
        await self.api.raw("POST", "/api/v1/namespaces", {"metadata": metadata}, accept=(409,))
        account = {"metadata": {"name": "default"}}
        await self.api.raw("POST", f"/api/v1/namespaces/{name}/serviceaccounts", account, accept=(409,))

    async def build(self, case: Case, namespace: str) -> None:
        for node in case.nodes:
            manifest = node_manifest(node)
            manifest["metadata"]["labels"][_MARK] = namespace
            await self.api.raw("POST", "/api/v1/nodes", manifest)
        if case.quota:
            hard = {f"limits.{name}": str(limit) for name, limit in case.quota.items()}
            quota = {"metadata": {"name": "cards"}, "spec": {"hard": hard}}
            await self.api.raw("POST", f"/api/v1/namespaces/{namespace}/resourcequotas", quota)

    async def empty(self, namespace: str) -> None:
        for pod in (await self.api.call("GET", f"/api/v1/namespaces/{namespace}/pods"))["items"]:
            await self.delete(pod)
        await self.api.raw("DELETE", f"/api/v1/namespaces/{namespace}/resourcequotas", _AT_ONCE)

    async def remove_nodes(self) -> None:
        await self.api.raw("DELETE", f"/api/v1/nodes?labelSelector={_MARK}")

    async def create(self, admitted: Json, namespace: str, name: str) -> Json:
        """No webhook sees the pod again, and no kube-scheduler serves it."""
        pod = deepcopy(admitted)
        pod["metadata"] |= {"name": name, "namespace": namespace}
        pod["spec"] |= {"schedulerName": "comparison", "automountServiceAccountToken": False}
        for container in containers(pod):
            # Some of HAMi's examples have names in upper case, which no API server accepts.
            container["name"] = container["name"].lower()
            # A request that admission left unequal to its limit is reported there, and must not end the case.
            (container.get("resources") or {}).pop("requests", None)
        created: Json = await self.api.call("POST", f"/api/v1/namespaces/{namespace}/pods", pod)
        del created["metadata"]["managedFields"]
        return created

    async def reread(self, pod: Json) -> Json:
        found: Json = await self.api.call("GET", _path(pod))
        return found

    async def delete(self, pod: Json) -> None:
        """Ends it first, as a kubelet would. One that is deleted while it runs stays charged for a time."""
        await self.api.raw("PATCH", f"{_path(pod)}/status", {"status": {"phase": "Succeeded"}}, accept=(404,))
        await self.api.raw("DELETE", _path(pod), _AT_ONCE, accept=(404,))

    async def unlock(self, node: str) -> dict[str, str]:
        """Returns the locks that were there."""
        notes = (await self.api.call("GET", f"/api/v1/nodes/{node}"))["metadata"]["annotations"]
        if locks := {key: notes[key] for key in LOCKS if key in notes}:
            # A stamp that stayed would pass for that of the peer's next lock, if taken in the same second.
            stamps = [key for key in notes if key.endswith("lock-stamp")]
            patch = {"metadata": {"annotations": dict.fromkeys([*locks, *stamps])}}
            await self.api.raw("PATCH", f"/api/v1/nodes/{node}", patch)
        return locks

    async def start(self, pod: Json) -> None:
        """Consumes the to-allocate lists, and reports the pod as running with its init containers done."""
        notes = (await self.reread(pod))["metadata"]["annotations"]
        used = {
            key: ";" * (text.count(";") + 1) for key, text in notes.items() if key.endswith("to-allocate")
        }
        await self.api.raw(
            "PATCH", _path(pod), {"metadata": {"annotations": used | {"hami.io/bind-phase": "success"}}}
        )
        status: Json = {"phase": "Running"}
        for container, role in zip(containers(pod), roles(pod), strict=True):
            state = {"terminated": {"exitCode": 0}} if role == "init" else {"running": {}}
            entry = {"name": container["name"], "image": "app", "state": state, "ready": True}
            status.setdefault("containerStatuses" if role == "app" else "initContainerStatuses", []).append(
                entry
            )
        await self.api.raw("PATCH", f"{_path(pod)}/status", {"status": status})

    async def events(self, namespace: str, selector: str) -> list[Json]:
        path = f"/api/v1/namespaces/{namespace}/events?resourceVersion=0&fieldSelector={selector}"
        found: list[Json] = (await self.api.call("GET", path))["items"]
        return found

    async def node_scores(self, pod: Json) -> dict[str, float]:
        """The peer tells its score of every node that fits only in the pod's event."""
        meta = pod["metadata"]
        selector = f"involvedObject.uid={meta['uid']},reason=FilteringSucceed"

        async def read() -> dict[str, float] | None:
            for event in await self.events(meta["namespace"], selector):
                return {node: float(score) for node, score in _SCORE.findall(event["message"])}
            return None

        return await until(f"the peer's event for {meta['name']}", read, pause=0.3)
