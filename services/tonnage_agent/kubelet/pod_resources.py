"""Asks the kubelet which pods it has, through its pod resources API."""

from collections.abc import Mapping
from pathlib import Path

import grpc
import structlog

from tonnage_agent.kubelet import api

log = structlog.get_logger()

_LIST = f"/{api.POD_RESOURCES_SERVICE}/List"

# By the pod's namespace and name, because the kubelet gives no UID: its containers that have our devices.
KubeletPods = Mapping[tuple[str, str], frozenset[str]]


class PodResourcesClient:
    """A client of the kubelet's pod resources API, for the devices of one resource."""

    def __init__(self, folder: Path, resource: str) -> None:
        self._socket = folder.absolute() / api.KUBELET_SOCKET
        self._resource = resource
        self._failure: str | None = None
        # Whether the last call ran out of time.
        self.hangs = False

    async def list_pods(self, seconds: float) -> KubeletPods | None:
        """Return every pod that the kubelet has admitted or is admitting, or None if it does not answer.

        A pod that waits for its admission is not listed. Nor are init containers, other than sidecars.
        """
        try:
            async with grpc.aio.insecure_channel(f"unix:{self._socket}", api.CHANNEL) as channel:
                ask: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_LIST)
                raw = await ask(b"", timeout=seconds)
        except grpc.aio.AioRpcError as error:
            if error.details() != self._failure:
                log.warning("cannot ask the kubelet for its pods", reason=error.details())
            self._failure, self.hangs = error.details(), error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            return None
        self._failure, self.hangs = None, False
        return {
            (pod.namespace, pod.name): frozenset(
                container.name
                for container in pod.containers
                if any(devices.resource_name == self._resource for devices in container.devices)
            )
            for pod in api.ListPodResourcesResponse.FromString(raw).pods
        }
