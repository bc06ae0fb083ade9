"""The gauges of HAMi's node monitor, under its names and labels, so that its dashboards work."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tonnage.model.devices import Card
from tonnage.runtime.card_metrics import gauge_family, label_text
from tonnage_agent.cards.card_use import CardUse
from tonnage_agent.use.cache_format import Cache
from tonnage_agent.use.measuring import MIB, Sample


@dataclass(frozen=True, slots=True)
class _Gauge:
    name: str
    description: str
    old_name: str = ""  # under HAMi's --legacy-metrics


_CARD_MEMORY = _Gauge("hami_host_gpu_memory_used_bytes", "Memory in use on the card", "HostGPUMemoryUsage")
_CARD_CORES = _Gauge(
    "hami_host_gpu_utilization_ratio", "Use of the card's cores, from 0 to 100", "HostCoreUtilization"
)
_CARD_BUS = _Gauge(
    "hami_host_gpu_memory_controller_utilization_ratio", "Use of the card's memory bus, from 0 to 100"
)
_USED = _Gauge(
    "hami_vgpu_memory_used_bytes", "Memory that the container uses", "vGPU_device_memory_usage_in_bytes"
)
_LIMIT = _Gauge(
    "hami_vgpu_memory_limit_bytes", "Memory that the container may use", "vGPU_device_memory_limit_in_bytes"
)
_CONTEXT = _Gauge("hami_vgpu_memory_context_bytes", "Memory of the container's CUDA contexts")
_MODULE = _Gauge("hami_vgpu_memory_module_bytes", "Memory of the container's CUDA modules")
_BUFFER = _Gauge("hami_vgpu_memory_buffer_bytes", "Memory of the container's buffers")
_DESCRIBED = _Gauge(
    "hami_container_device_memory_bytes", "Memory that the container uses", "Device_memory_desc_of_container"
)
_CORES = _Gauge(
    "hami_container_device_utilization_ratio",
    "The container's use of the card's cores, from 0 to 100",
    "Device_utilization_desc_of_container",
)
_LAST_KERNEL = _Gauge(
    "hami_container_last_kernel_elapsed_seconds",
    "Time since the container last launched a kernel",
    "Device_last_kernel_of_container",
)
_OLD_LABELS = {
    "node": "nodeid",
    "device_index": "deviceidx",
    "device_uuid": "deviceuuid",
    "device_type": "devicetype",
    "namespace": "podnamespace",
    "pod": "podname",
    "container": "ctrname",
    "vdevice_index": "vdeviceid",
}


@dataclass(frozen=True, slots=True)
class _Series:
    gauge: _Gauge
    labels: Mapping[str, object]
    value: float | None  # None if it is not measured, which gives no series
    old_labels: Mapping[str, object] | None = None  # those that only the old name has


def use_metrics(
    node: str, cards: Sequence[tuple[Card, CardUse]], samples: Sequence[Sample], *, old_names: bool
) -> Iterator[str]:
    """Yield the gauges as pieces of Prometheus's text format. Only those of `samples` name tenants."""
    series = [each for card, use in cards for each in _of_card(node, card, use)]
    series += [each for sample in samples for each in _of_slice(sample)]
    families: defaultdict[tuple[str, str], list[tuple[str, float]]] = defaultdict(list)
    for each in series:
        if each.value is None:
            continue
        gauge = each.gauge
        families[gauge.name, gauge.description].append((label_text(**each.labels), each.value))
        if old_names and gauge.old_name:
            labels = {_OLD_LABELS[name]: value for name, value in each.labels.items()}
            text = label_text(**labels, **each.old_labels or {})
            families[gauge.old_name, gauge.description].append((text, each.value))
    for (name, description), lines in families.items():
        yield from gauge_family(name, description, lines)


def _of_card(node: str, card: Card, use: CardUse) -> Iterator[_Series]:
    labels = {"device_index": card.index, "device_uuid": card.id, "device_type": card.type}
    yield _Series(_CARD_MEMORY, {"node": node, **labels}, use.memory)
    yield _Series(_CARD_CORES, {"node": node, **labels}, use.cores)
    yield _Series(_CARD_BUS, labels, use.memory_bus)


def _of_slice(sample: Sample) -> Iterator[_Series]:
    holder, card, limit = sample.holder, sample.grant.card, sample.grant.memory * MIB
    labels = {
        "namespace": holder.pod.namespace,
        "pod": holder.pod.name,
        "container": holder.container,
        "vdevice_index": holder.cards.index(card),
        "device_uuid": card,
    }
    cache = sample.cache if isinstance(sample.cache, Cache) else None
    context = module = buffer = None
    if cache and (counts := cache.cards.get(card)):
        context, module, buffer = (
            min(each, limit, sample.memory or 0) for each in (counts.context, counts.module, counts.buffer)
        )
    parts = {"context": context or 0, "module": module or 0, "data": buffer or 0}
    parts["offset"] = max((sample.memory or 0) - sum(parts.values()), 0)
    yield _Series(_USED, labels, sample.memory)
    yield _Series(_LIMIT, labels, limit)
    yield _Series(_CONTEXT, labels, context)
    yield _Series(_MODULE, labels, module)
    yield _Series(_BUFFER, labels, buffer)
    yield _Series(_DESCRIBED, labels, sample.memory, parts)
    yield _Series(_CORES, labels, sample.cores)
    if cache and cache.last_kernel:
        yield _Series(_LAST_KERNEL, labels, max(int(time.time()) - cache.last_kernel, 0))
