"""Either scheduler, through the webhook and extender protocols that both speak."""

import base64
import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from tests.comparison.live.http import Endpoint, Trouble, until
from tests.comparison.model import Json, Outcome
from tests.comparison.pods import with_requests


@dataclass(frozen=True)
class Scheduler:
    name: str
    webhook: Endpoint
    extender: Endpoint
    validating_path: str = ""  # of a second webhook, which sees the pod as the first leaves it

    async def admit(self, pod: Json, namespace: str) -> Outcome:
        sent = deepcopy(pod) | {"apiVersion": "v1", "kind": "Pod"}
        sent["metadata"] |= {"name": "pod", "namespace": namespace}
        request = {"uid": "review", "namespace": namespace, "operation": "CREATE", "object": sent}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
        for path in filter(None, ("/webhook", self.validating_path)):
            response = (await self.webhook.call("POST", path, review))["response"]
            if not response["allowed"]:
                return Outcome(denial=response["status"]["message"])
            for operation in json.loads(base64.b64decode(response.get("patch") or "") or "[]"):
                apply_operation(sent, operation)
        return Outcome(pod=with_requests(sent))

    async def filter(self, pod: Json, nodes: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """The nodes that pass, and why each of the others does not."""
        reply = await self.extender.call("POST", "/filter", {"Pod": pod, "NodeNames": nodes})
        if reply.get("Error"):
            return [], dict.fromkeys(nodes, f"error: {reply['Error']}")
        refused = (reply.get("FailedNodes") or {}) | (reply.get("FailedAndUnresolvableNodes") or {})
        return reply.get("NodeNames") or [], refused

    async def bind(self, pod: Json, node: str) -> None:
        meta, errors = pod["metadata"], []
        body = {
            "PodName": meta["name"],
            "PodNamespace": meta["namespace"],
            "PodUID": meta["uid"],
            "Node": node,
        }

        async def attempt() -> bool:
            # The peer's caches may not have the pod yet, or may still have a lock that is gone.
            errors.append(error := (await self.extender.call("POST", "/bind", body)).get("Error"))
            if error and "not found" not in error and "lock" not in error:
                raise Trouble(f"{self.name} did not bind {meta['name']}: {error}")
            return not error

        await until(f"{self.name} to bind {meta['name']}", attempt)


def apply_operation(document: Json, operation: Json) -> None:
    """One step of a JSON patch."""
    *parents, last = (part.replace("~1", "/").replace("~0", "~") for part in operation["path"].split("/")[1:])
    target: Any = document
    for part in parents:
        target = target[int(part) if isinstance(target, list) else part]
    key: Any = last
    if isinstance(target, list):
        key = len(target) if last == "-" else int(last)
    if operation["op"] == "remove":
        del target[key]
    elif operation["op"] == "add" and isinstance(target, list):
        target.insert(key, operation.get("value"))
    else:
        target[key] = operation.get("value")
