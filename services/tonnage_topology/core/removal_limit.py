"""Stops a pass that would remove much of the topology, as a faulty discovery would."""

from dataclasses import dataclass

from tonnage_topology.core.report import PassFailed


@dataclass(frozen=True)
class RemovalLimit:
    """The share of nodes that may lose topology in one pass."""

    share: float
    floor: int  # this many nodes may always lose something, or a small cluster could never be recabled

    def check(self, losing: int, of: int) -> None:
        """Raise `PassFailed` if `losing` out of `of` nodes is more than both the floor and the share."""
        if losing > self.floor and losing > self.share * of:
            raise PassFailed(
                409,
                f"{losing} of {of} nodes would lose topology, which passes topology.maxRemovalShare, so "
                "nothing was changed; if this is right, repeat it with the engine param allowRemovals",
            )


NO_LIMIT = RemovalLimit(1, 0)
