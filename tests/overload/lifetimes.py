"""Whether anything grows with the number of pods that there have been."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from tests.overload.tenants import Tenant
from tests.support.waiting import until
from tonnage.accounts.changes import SAMPLE_SIZE
from tonnage.api import subjects

MIB = 1 << 20
_TENANTS = 25
_PODS_EACH = 100
# Sized by the most nodes that there have been at once, or by the vendors seen.
_HIGH_WATER = {
    "NodeArrays.names": 4 * _TENANTS,
    "NodeArrays._free_rows": 4 * _TENANTS,
    "Planner._stale": 8 * _TENANTS,
}
_BY_VENDOR = ("NodeArrays.largest", "NodeArrays.smallest", "NodeArrays.kinds")
# One entry, which the writer first makes when it has seen a pod.
_LEASE_ANNOTATIONS = ("Lease.annotations", "MissedDeletions._lease_annotations")
# These are meant to fill up. Every other container must be as it was before the first pod.
_CACHES = (
    "DeletionRecords._written_at",
    "WriterState.gone",
    "WriterState.cancelled_attempts",
    "Planner._outcomes",
    "KeyedTasks._retry_at",
    "NodeSets._changed",
    "NodeSets._sets",
    "DevicePluginAdapter._specs",
    "Fragmentation._costs",
    "NodeRanking._masks",
)
_SAMPLES = dict.fromkeys(("Accounts.sample", "Workload.sample"), SAMPLE_SIZE)
# Made or refreshed only when a pod is next placed.
_LAZY = (
    "Cluster._rules",
    "NodeSets._shared",
    "NodeArrays.rows",
    "NodeArrays._inventories",
    "Inventory.by_id",
    "Inventory.by_vendor",
)


@dataclass
class Sample:
    lifetimes: int
    processes: dict[str, dict]
    journal: object
    events: object
    epoch: int


async def live(site, first, count, outcomes, *, pods_each=_PODS_EACH):
    starts = iter(range(first, first + count, pods_each))

    async def one_after_another():
        for start in starts:
            await Tenant(site, outcomes).live(start, min(pods_each, first + count - start))

    async with asyncio.TaskGroup() as group:
        for _ in range(_TENANTS):
            group.create_task(one_after_another())


async def sample(site, lifetimes):
    processes = dict(zip(site.pids, await asyncio.gather(*map(site.census, site.pids)), strict=True))
    streams = [await site.stream(name) for name in (subjects.JOURNAL_STREAM, subjects.EVENTS_STREAM)]
    return Sample(lifetimes, processes, *streams, (await site.ledger())["epoch"])


def left_over(start, now):
    """What the processes hold, with the cluster empty again, that they did not before."""
    found = [] if now.epoch == start.epoch else ["the writer changed, which would hide a leak"]
    for name, process in now.processes.items():
        before = start.processes[name]
        if process["tasks"] > before["tasks"]:
            found.append(f"{name} has {process['tasks']} tasks, and had {before['tasks']}")
        allowed = Counter(before["sizes"]) + Counter(_HIGH_WATER) + Counter(_BY_VENDOR) + Counter(_SAMPLES)
        allowed += Counter(dict.fromkeys(_LAZY, 4 * _TENANTS)) + Counter(_LEASE_ANNOTATIONS)
        allowed += Counter({key: process["limits"].get(key, 0) for key in _CACHES})
        found += [f"{name} has {n} in {key}" for key, n in process["sizes"].items() if n > allowed[key]]
    return found


async def settled(site, start, lifetimes, seconds):
    """A sample with nothing left over, if one comes in time."""
    samples = []

    async def clean():
        samples.append(await sample(site, lifetimes))
        return not left_over(start, samples[-1])

    with suppress(AssertionError):
        await until(clean, seconds)
    return samples[-1]


def growth(earlier, later):
    """For two samples taken after every cache and stream has filled."""
    pairs = {"the journal": (earlier.journal.bytes, later.journal.bytes, 0.25)}
    for name, process in later.processes.items():
        pairs[f"{name}'s memory"] = earlier.processes[name]["resident"], process["resident"], 0.05
        pairs[f"{name}'s count of objects"] = earlier.processes[name]["blocks"], process["blocks"], 0.01
    found = [f"{what} grew from {a} to {b}" for what, (a, b, slack) in pairs.items() if b > a * (1 + slack)]
    return found + (["the events passed 128 MiB"] if later.events.bytes > 128 * MIB else [])


def _row(now):
    cells = (
        f"{name} {it['resident'] / MIB:.1f} MiB, {it['blocks'] // 1000}k objects, {it['tasks']} tasks"
        for name, it in now.processes.items()
    )
    streams = f"journal {now.journal.bytes / MIB:.1f} MiB, events {now.events.bytes / MIB:.0f} MiB"
    return f"{now.lifetimes:>7}: {'; '.join(cells)}; {streams}"


async def measure(site, count):
    """Prints a row for each tenth, and returns the misses."""
    outcomes, samples = Counter(), [await sample(site, 0)]
    print(_row(samples[0]), flush=True)
    for tenth in range(1, 11):
        done, due = count * (tenth - 1) // 10, count * tenth // 10
        await live(site, done, due - done, outcomes, pods_each=min(_PODS_EACH, max(count // 100, 21)))
        samples.append(await settled(site, samples[0], due, 45 if tenth in (7, 10) else 0))
        print(_row(samples[-1]), flush=True)
    misses = left_over(samples[0], samples[-1])
    print(", ".join(f"{n} {outcome}" for outcome, n in outcomes.most_common()))
    # Accounting remembers the last 65,536 pods that went, so before then its memory is not meant to be flat.
    return misses + (growth(samples[7], samples[10]) if count >= 100_000 else [])
