"""The codes for why a card or a node was refused."""

from enum import StrEnum


class Reason(StrEnum):
    """A reason code. The values are public: they appear in pods' statuses and in metrics.

    Where HAMi has a code for a reason, it is used as HAMi spells it.
    """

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
    QUEUED = "Queued"
    QUEUE_LIMIT = "QueueLimitReached"
    GANG = "GangWaiting"
    DOMAIN = "GangDomainMismatch"
