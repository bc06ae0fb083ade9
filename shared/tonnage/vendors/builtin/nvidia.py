"""NVIDIA cards."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace as copy_with

import msgspec
from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, Ask, Card, Grant, Inventory, Load
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Node
from tonnage.model.policy import Policy
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import names_resource, read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.builtin import mig
from tonnage.vendors.builtin.nvidia_links import best_connected
from tonnage.vendors.config import NvidiaSettings
from tonnage.vendors.formats import slice_annotations
from tonnage.vendors.formats.registration import Amount, from_json
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.spec import VendorSpec, gpuuuid_selector_keys, hami_allocated_key, hami_to_allocate_key

REGISTER_KEY = "hami.io/node-nvidia-register"
SCORE_KEY = "hami.io/node-nvidia-score"


class _Scores(msgspec.Struct):
    uuid: str
    score: dict[str, Amount] | None = None


class Nvidia(Vendor):
    """NVIDIA cards, shared through HAMi-core or divided by MIG."""

    def __init__(self, settings: NvidiaSettings) -> None:
        self._settings = settings
        self._core_policy = "" if settings.gpu_core_policy == "default" else settings.gpu_core_policy
        selectors = gpuuuid_selector_keys(
            "nvidia.com", types="nvidia.com/use-gputype", not_types="nvidia.com/nouse-gputype"
        )
        runtime = container_runtimes.NVIDIA
        if settings.overwrite_env:
            runtime = copy_with(runtime, no_cards=("none", "void"))
        super().__init__(
            VendorSpec(
                name="NVIDIA",
                count_resource=settings.resource_count_name,
                memory_resource=settings.resource_memory_name,
                cores_resource=settings.resource_core_name,
                percent_resource=settings.resource_memory_percentage_name,
                other_resources=(settings.resource_priority_name,),
                memory_factor=settings.memory_factor or 1,
                default_count=settings.default_gpu_num,
                default_memory=settings.default_memory,
                default_cores=settings.default_cores,
                runtime_class=settings.runtime_class_name,
                container_runtime=runtime,
                register_key=REGISTER_KEY,
                allocated_key=hami_allocated_key("vgpu"),
                to_allocate_key=hami_to_allocate_key("vgpu"),
                record_keys=(mig.KEY,),
                needs_count=False,
                movable=True,
                selector_keys=copy_with(
                    selectors, mode="nvidia.com/vgpu-mode", same_numa="nvidia.com/numa-bind"
                ),
            )
        )

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Set HAMi-core's priority and core policy, and default to all cores beside all memory."""
        spec, settings = self.spec, self._settings
        defaults = super().normalize(container, annotations)
        if settings.resource_priority_name in container.resources.limits:
            priority = read_amount(container, settings.resource_priority_name, 2**31 - 1)
            defaults.env["CUDA_TASK_PRIORITY"] = str(priority)
        if self._core_policy:
            defaults.env["GPU_CORE_UTILIZATION_POLICY"] = self._core_policy
        if not defaults.limits and not read_amount(container, spec.count_resource, MAX_CARDS):
            return defaults
        if self._wants_whole_card(container) and not names_resource(container, spec.cores_resource):
            defaults.limits[spec.cores_resource] = "100"
        return defaults

    def _wants_whole_card(self, container: Container) -> bool:
        if names_resource(container, self.spec.percent_resource):
            return read_amount(container, self.spec.percent_resource, 100) == 100
        return not names_resource(container, self.spec.memory_resource)

    # Sizing

    def smallest_slice(self, ask: Ask, card: Card) -> Grant | Reason:
        """Return the default slice, but with no cores on a MIG card."""
        # An instance has its profile's cores, however many were asked for.
        return super().smallest_slice(replace(ask, cores=0) if card.is_mig else ask, card)

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        """Return an instance on a MIG card, and the default slice on any other."""
        if card.is_mig:
            return mig.place_instance(ask, card, load, context)
        # With instances still on it, the card has not really left MIG mode.
        return Reason.MIG if load.units else super().smallest_slice(ask, card)

    # Selection

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        """Return the best connected sets, under the `topology-aware` policy."""
        return (
            best_connected(groups, ask.count, context.node.links)
            if self.prefers_card_sets(context.policy)
            else ()
        )

    def prefers_card_sets(self, policy: Policy) -> bool:
        """Return whether the pod has the `topology-aware` policy."""
        return "topology-aware" in policy.gpu

    # Annotations

    def discover(self, node: Node, problems: list[str]) -> Inventory:
        """Add the links between the cards, and the spare cores that a MIG card needs for rounding."""
        cards = super().discover(node, problems).cards
        try:
            scores = from_json(node.metadata.annotations.get(SCORE_KEY) or "[]", list[_Scores])
        except Invalid as error:
            problems.append(f"{SCORE_KEY} is malformed, so links between cards are ignored: {error}")
            scores = []
        ids = {card.id for card in cards}
        links = {
            entry.uuid: {peer: score for peer, score in entry.score.items() if peer in ids}
            for entry in scores
            if entry.score and entry.uuid in ids
        }
        return Inventory(tuple(mig.with_rounded_cores(c) if c.is_mig else c for c in cards), links)

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Add the places of MIG instances, and the annotations from which containers read their slices."""
        return (
            super().encode(allocation) | mig.encode(allocation.grants) | slice_annotations.encode(allocation)
        )

    def decode(self, annotations: Annotations, asks: Sequence[Ask], cards: Mapping[str, Card]) -> list[Grant]:
        """Return the grants with the places of their MIG instances, which must be recorded."""
        if text := annotations.get(mig.KEY):
            grants = super().decode(annotations, [replace(ask, cores=0) for ask in asks], cards)
            return mig.decode_places(grants, text, cards)
        grants = super().decode(annotations, asks, cards)
        if any(grant.card.endswith("]") for grant in grants):
            raise Invalid("its MIG instances are in the form from before HAMi 2.10, which gives no placement")
        return grants
