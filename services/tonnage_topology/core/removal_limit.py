"""The brake on a discovery that would take away much of what the last one gave."""

from dataclasses import dataclass

from tonnage_topology.core.report import PassFailed


@dataclass(frozen=True)
class RemovalLimit:
    share: float
    floor: int  # this many nodes may always lose something, or a small cluster could never be recabled

    def check(self, losing: int, of: int) -> None:
        if losing > self.floor and losing > self.share * of:
            raise PassFailed(
                409,
                f"{losing} of {of} nodes would lose topology, which passes topology.maxRemovalShare, so "
                "nothing was changed; if this is right, repeat it with the engine param allowRemovals",
            )


NO_LIMIT = RemovalLimit(1, 0)
