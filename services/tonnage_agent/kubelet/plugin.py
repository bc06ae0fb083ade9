"""The gRPC methods that the kubelet calls."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
import structlog

from tonnage.model.devices import Card
from tonnage_agent.allocation.allocator import Allocator
from tonnage_agent.cards.inventory import CardInventory
from tonnage_agent.cards.scan import NO_NUMA
from tonnage_agent.errors import Refused
from tonnage_agent.kubelet import api
from tonnage_agent.kubelet.device_ids import device_ids_of

log = structlog.get_logger()


class Plugin:
    """The kubelet's DevicePlugin service. It lists the cards, and passes calls on to the `Allocator`."""

    def __init__(self, inventory: CardInventory, allocator: Allocator, *, numa_hints: bool) -> None:
        self._inventory = inventory
        self._allocator = allocator
        self._numa_hints = numa_hints
        # How many ListAndWatch streams are open.
        self.watchers = 0
        # How many of the kubelet's calls for a container are being answered.
        self.calls = 0

    @property
    def offering(self) -> bool:
        """Whether a kubelet is watching, and is being shown a healthy card."""
        return self.watchers > 0 and any(card.healthy for card in self._inventory.cards.values())

    def handler(self) -> grpc.GenericRpcHandler:
        """Return the service's methods, for a gRPC server."""
        methods = {
            "GetDevicePluginOptions": _unary(self._options, api.Empty),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._watch, api.Empty.FromString, _encode),
            "GetPreferredAllocation": _unary(self._prefer, api.PreferredAllocationRequest),
            "Allocate": _unary(self._allocate, api.AllocateRequest),
        }
        return grpc.method_handlers_generic_handler(api.PLUGIN_SERVICE, methods)

    async def _options(self, _request: Any) -> Any:
        return api.OPTIONS

    async def _watch(self, _request: Any, _context: Any) -> AsyncIterator[Any]:
        self.watchers += 1
        try:
            while True:
                changed, cards = self._inventory.changed, self._inventory.cards.values()
                yield api.ListAndWatchResponse(devices=[d for card in cards for d in self._devices(card)])
                await changed.wait()
        finally:
            self.watchers -= 1

    def _devices(self, card: Card) -> list[dict[str, object]]:
        health = "Healthy" if card.healthy else "Unhealthy"
        topology = {"nodes": [{"id": card.numa}]} if self._numa_hints and card.numa != NO_NUMA else None
        return [
            {"id": device_id, "health": health, "topology": topology} for device_id in device_ids_of(card)
        ]

    async def _prefer(self, request: Any) -> Any:
        container = _only_container(request)
        with self._counted():
            ids = await self._allocator.prefer(
                list(container.available), list(container.must_include), container.size
            )
        return api.PreferredAllocationResponse(containers=[{"ids": ids}])

    async def _allocate(self, request: Any) -> Any:
        with self._counted():
            setup = await self._allocator.allocate(list(_only_container(request).ids))
        return api.AllocateResponse(containers=[setup.response()])

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1


def _only_container(request: Any) -> Any:
    # The API allows for several, but no kubelet sends them.
    if len(request.containers) != 1:
        raise Refused(f"a call must be for one container, not {len(request.containers)}")
    return request.containers[0]


def _encode(message: Any) -> bytes:
    return bytes(message.SerializeToString())


def _unary(method: Callable[[Any], Awaitable[Any]], request_type: Any) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(request: Any, context: Any) -> Any:
        try:
            return await method(request)
        except Refused as error:
            log.warning("refused the kubelet", reason=str(error), detail=error.detail)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error)[:1024])

    return grpc.unary_unary_rpc_method_handler(handle, request_type.FromString, _encode)
