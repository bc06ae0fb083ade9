"""Why a card or a node was refused, in HAMi's words."""

from enum import StrEnum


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
