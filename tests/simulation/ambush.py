"""A write that is late or lost may land at any moment, so it is made to land at the worst."""

from dataclasses import dataclass
from typing import Any

from tests.simulation.store import Refusal


@dataclass(eq=False)
class Flight:
    key: tuple
    result: Any  # gives the pod that the write would make of a pod
    land: Any
    since: dict | None = None  # the pod that `outcome` was worked out from
    outcome: dict | None = None


class Ambush:
    def __init__(self, world):
        self.flights = []
        self._world = world

    def spring(self, hurts):
        """Lands one write that would hurt, if there is any."""
        pods = self._world.store.objects["pods"]
        for flight in list(self.flights):
            if (pod := pods.get(flight.key)) is None or (
                pod is not flight.since and not _can_land(flight, pod)
            ):
                self.flights.remove(flight)
            elif hurts(flight.outcome):
                self._world.note("a write that was held up lands")
                flight.land()
                return


def _can_land(flight, pod):
    try:
        flight.since, flight.outcome = pod, flight.result(pod)
    except Refusal:
        return False
    return flight.outcome != pod
