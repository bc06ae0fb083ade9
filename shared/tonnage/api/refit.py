"""What a device plugin and the refit service say to each other, in HAMi's format."""

from typing import Annotated

from msgspec import Meta, Struct, field

from tonnage.model.devices import MAX_ID_LENGTH
from tonnage.model.message import Name

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]


class RefitRequest(Struct, frozen=True, kw_only=True, rename="camel"):
    """A device plugin's request to move one container to some of the cards that its kubelet allows."""

    pod_uid: Name = field(name="podUID")
    pod_namespace: Name
    pod_name: Name
    node_name: Name
    container_index: Annotated[int, Meta(ge=0, lt=10_000)] = 0  # init containers first
    container_name: str = ""
    device_type: Name
    allowed: Annotated[tuple[_Id, ...], Meta(min_length=1, max_length=512)] = field(name="allowedDeviceUUIDs")
    # Tonnage's own: if the move fails, the container stays on its cards. HAMi's plugin takes the kubelet's.
    keeps_cards: bool = False


class RefitResponse(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The container's cards after a refit, or why it was not moved."""

    succeeded: bool
    container_devices: str = ""  # the container's segment of a device list, without its `;`
    failure_reason: str = ""
