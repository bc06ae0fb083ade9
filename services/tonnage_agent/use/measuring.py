"""Works out each slice's use from what the driver says of its card, and what its container says of itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tonnage.model.devices import Grant
from tonnage_agent.cards.card_use import CardUse
from tonnage_agent.use.cache_format import Cache, Counts, Untrusted
from tonnage_agent.use.holders import Holder

MIB = 1 << 20


@dataclass(frozen=True, slots=True)
class Sample:
    """One slice's use in one round. None stands for whatever is unknown."""

    holder: Holder
    grant: Grant
    memory: int | None  # in bytes
    cores: float | None
    # Whether its pod has computed on the card since the last round, according to the driver.
    computed: bool | None
    # Whether its container says that it has launched a kernel since then, on any card.
    launched: bool
    cache: Cache | Untrusted | None
    # Whether its card has worked, and its own part of that is unknown.
    hidden: bool

    @property
    def key(self) -> tuple[str, str]:
        """The slice's container and card."""
        return self.holder.key, self.grant.card

    @property
    def quiet(self) -> bool:
        """Whether the slice has certainly not computed. A replayed graph shows only in the driver."""
        return self.computed is False and not self.launched and not isinstance(self.cache, Untrusted)


@dataclass(frozen=True, slots=True)
class _Seen:
    """What the driver shows of one container on one card."""

    memory: int | None = None
    cores: float | None = None
    computed: bool | None = None
    absent: bool = False  # it certainly has no process there


def measure(
    holders: Sequence[Holder],
    caches: Mapping[str, Cache | Untrusted | None],
    cards: Mapping[str, CardUse],
    since: float,
    *,
    counting_down: bool,
) -> list[Sample]:
    """Return a sample of each slice. `since` is the Unix time of the last round.

    `counting_down` says whether the agent lowers `recent_kernel` at each round. If not, it shows nothing.
    """
    pods_on: defaultdict[str, list[str]] = defaultdict(list)
    for holder in holders:
        for card in holder.cards:
            pods_on[card].append(holder.pod.uid)
    samples = []
    for holder in holders:
        cache = caches[holder.key]
        launched = isinstance(cache, Cache) and _launched(cache, since, counting_down)
        for grant in holder.grants:
            use, pods = cards.get(grant.card, CardUse()), pods_on[grant.card]
            counts = cache.cards.get(grant.card) if isinstance(cache, Cache) else None
            own, whole = _of_processes(use, holder.pod.uid, pods), _of_card(use, alone=len(pods) == 1)
            computed = whole.computed if own.computed is None else own.computed
            # HAMi-core records cores only under a limit on them.
            claimed = counts.cores if counts and 0 < grant.cores < 100 else None
            cores = next((each for each in (own.cores, whole.cores, claimed) if each is not None), None)
            memory = _memory(own, whole, counts, grant)
            hidden = cores is None and use.busy is True
            samples.append(Sample(holder, grant, memory, cores, computed, launched, cache, hidden))
    return samples


def competing(samples: Sequence[Sample]) -> set[tuple[str, str]]:
    """Return the keys of the slices that compute. A container is believed only where the driver cannot tell.

    The driver names only the pod. Its work is put down to those of its containers on the card that have
    launched a kernel, or to all of them if none has.
    """
    launching = {(sample.holder.pod.uid, sample.grant.card) for sample in samples if sample.launched}

    def computes(sample: Sample) -> bool:
        if sample.computed is None:
            return sample.launched
        return sample.computed and (
            sample.launched or (sample.holder.pod.uid, sample.grant.card) not in launching
        )

    return {sample.key for sample in samples if computes(sample)}


def _launched(cache: Cache, since: float, counting_down: bool) -> bool:
    # Newer libraries leave `recent_kernel` alone while a container has no limit on its cores, or bursts.
    return cache.launched_since(since) or (counting_down and cache.recent_kernel > 1)


def _memory(own: _Seen, whole: _Seen, counts: Counts | None, grant: Grant) -> int | None:
    """Return the larger of the driver's count and HAMi-core's, since the limit applies to HAMi-core's."""
    # The file goes on counting a killed process until the container starts another.
    if own.absent:
        return 0
    if counts is None:
        return whole.memory if own.memory is None else own.memory
    return max(own.memory or 0, min(counts.total, grant.memory * MIB))


def _of_processes(use: CardUse, pod: str, pods: Sequence[str]) -> _Seen:
    """Return what the card's processes show of a pod's container. `pods` has the pod of each holder."""
    if not (use.lists_all or any(process.pod in pods for process in use.processes)):
        return _Seen()
    own = [process for process in use.processes if process.pod == pod]
    busy = [process for process in use.processes if process.busy]
    # A process without a slice may work for one that has, as an MPS server does.
    explained = use.busy is False or (bool(busy) and all(process.pod in pods for process in busy))
    computed = True if any(process.busy for process in own) else False if explained else None
    if use.lists_all and explained and not own and all(process.pod in pods for process in use.processes):
        return _Seen(memory=0, cores=0, computed=False, absent=True)
    # Processes are traced only as far as their pod, so two of its containers on a card are not told apart.
    if pods.count(pod) > 1:
        return _Seen(cores=0 if computed is False else None, computed=computed)
    sizes = [process.memory for process in own if process.memory is not None]
    return _Seen(
        memory=sum(sizes) if len(sizes) == len(own) else None,
        cores=None if computed is None else min(sum(process.cores for process in own), 100),
        computed=computed,
    )


def _of_card(use: CardUse, *, alone: bool) -> _Seen:
    """Return what the card's totals show of one of its holders."""
    if alone:
        return _Seen(None if use.memory is None else max(use.memory - use.reserved, 0), use.cores, use.busy)
    return _Seen(cores=0, computed=False) if use.busy is False else _Seen()
