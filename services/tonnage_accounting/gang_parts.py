"""Collects the parts of the gang reservations that are too large for one message."""

from tonnage.api.accounting import ReserveGang
from tonnage.api.gang_parts import GangPart, joined
from tonnage.bus.rpc import Unavailable
from tonnage.model.bounded_dict import BoundedDict

_MOST_REQUESTS = 8
_KEPT_SECONDS = 30.0


class GangParts:
    """The parts that have come so far. A request that is abandoned holds nothing, and is soon forgotten."""

    def __init__(self) -> None:
        # By request: when its last part came, and its parts.
        self._requests: BoundedDict[str, tuple[float, list[GangPart]]] = BoundedDict(_MOST_REQUESTS)

    def add(self, part: GangPart, now: float) -> ReserveGang | None:
        """Keep a part, and return the whole request if it was the last.

        Raises `Unavailable` if an earlier part is missing, as after a takeover.
        """
        for request in [key for key, (came, _) in self._requests.items() if came + _KEPT_SECONDS < now]:
            del self._requests[request]
        _, parts = self._requests.pop(part.request, (now, []))
        if len(parts) < part.index:
            raise Unavailable("an earlier part of the gang is missing; send them all again")
        parts[part.index :] = [part]
        if len(parts) == part.count:
            return joined(parts)
        self._requests[part.request] = now, parts
        return None
