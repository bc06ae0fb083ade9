"""Why a card or a node was refused, in HAMi's words."""

from enum import StrEnum
from functools import lru_cache


class Reason(StrEnum):
    UNREGISTERED = "node unregistered"
    TOO_FEW_CARDS = "NodeInsufficientDevice"
    UNHEALTHY = "CardNotHealth"
    CORDONED = "CardCordoned"
    TYPE = "CardTypeMismatch"
    NUMA = "NumaNotFit"
    ID = "CardUuidMismatch"
    SLOTS = "CardTimeSlicingExhausted"
    EXCLUSIVE = "ExclusiveDeviceAllocateConflict"
    QUOTA = "ResourceQuotaNotFit"
    MEMORY = "CardInsufficientMemory"
    CORES = "CardInsufficientCore"
    NO_CORES_LEFT = "CardComputeUnitsExhausted"
    MIG = "CardMigTopologyInfeasible"
    MODE = "ModeNotFit"
    QOS = "CardQosPolicyMismatch"
    APP_CLASS = "CardAppClassMismatch"
    OTHER_CARD = "CardNotFoundCustomFilterRule"
    PARTIAL = "AllocatedCardsInsufficientRequest"
    # Tonnage's own.
    SIZE = "CardSliceSizeMismatch"
    KUBELET = "KubeletDevicesExhausted"
    LOCKED = "NodeLocked"
    GANG = "GangWaiting"
    DOMAIN = "GangDomainMismatch"


@lru_cache(maxsize=256)
def reasons_in(text: str) -> tuple[str, ...]:
    """The reasons that a node's refusal starts with. One with none is about a fault in the pod."""
    items = (
        item.partition(" on ")[0].partition(" with ")[0] for item in text.partition(" (")[0].split(" and ")
    )
    return tuple(item for item in items if item in _NAMES) or ("InvalidRequest",)


_NAMES = frozenset(Reason)
