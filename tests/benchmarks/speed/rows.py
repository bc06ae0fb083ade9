"""The rows of the speed table and their targets, in the order in which the cluster grows."""

import math
from statistics import median

from tests.benchmarks.speed import accounting, binding, filtering
from tests.benchmarks.speed.contenders import FLOOR, OURS, PEER, contenders, turn

ROWS = ("growth", "filter", "reserve", "bind", "crowd", "gang", "large", "takeover")
_TIGHT = "tight"
_TIGHT_ALLOWANCE = 2


class Rows:
    def __init__(self, cluster, options, report):
        self._cluster, self._options, self._report = cluster, options, report
        self._contenders = contenders(cluster, options.peer, options.peer_command)
        self._probes = {}

    async def run(self):
        options, rows, grow = self._options, set(self._options.rows), self._cluster.grow
        if "growth" in rows:
            await grow(options.nodes, options.pods // 10)
            sparse = await self._filter()
        if rows & {"growth", "filter", "reserve", "bind", "crowd", "gang"}:
            await grow(options.nodes, options.pods)
        if rows & {"growth", "filter"}:
            full = await self._filter()
            self._judge_filter(full, times_peer=20, times_floor=5)
        if "growth" in rows:
            for name in (OURS, _TIGHT):
                slower = full[name].median / sparse[name].median
                self._report.at_most(f"{name}'s median over that with a tenth of the pods", slower, 1.2)
        if "reserve" in rows:
            await self._reserve()
        if "bind" in rows:
            self._judge_bind(await self._bind(0))
        if "crowd" in rows:
            await self._bind(options.waiting)
        if "gang" in rows:
            await self._gang()
        await self._run_large(rows)

    async def _run_large(self, rows):
        options, grow = self._options, self._cluster.grow
        if rows & {"large", "takeover"}:
            await grow(options.large_nodes, options.large_pods)
        if "large" in rows:
            self._judge_filter(await self._filter(), times_peer=50, times_floor=None)
        if "takeover" in rows:
            await self._takeover()

    async def _filter(self):
        cluster, options, found = self._cluster, self._options, {}
        self._report.row(f"Filter with its reservation: {cluster.size}")
        for contender in self._contenders:
            # Each policy has a turn of its own, which starts with no holds.
            for policy in ("", _TIGHT) if contender.name == OURS else ("",):
                if policy not in self._probes:
                    self._probes[policy] = await filtering.create_probes(cluster, options.calls, policy)
                async with turn(cluster, contender) as caller:
                    took = await filtering.filter_latency(
                        cluster, caller, self._probes[policy], options.seconds
                    )
                found[policy or contender.name] = took
                text = f"median {1000 * took.median:.2f} ms, p99 {1000 * took.p99:.2f} ms, {took.calls} calls"
                self._report.figure(policy or contender.name, text)
                self._report.cpu(took.cpu, "call")
        return found

    def _judge_filter(self, found, times_peer, times_floor):
        for name, allowance in ((OURS, 1), (_TIGHT, _TIGHT_ALLOWANCE)):
            for measure in ("median", "p99") if PEER in found else ():
                faster = getattr(found[PEER], measure) / getattr(found[name], measure)
                self._report.at_least(f"the peer's {measure} over {name}'s", faster, times_peer / allowance)
            if times_floor:
                slower = found[name].median / found[FLOOR].median
                self._report.at_most(f"{name}'s median over the floor's", slower, times_floor * allowance)

    async def _reserve(self):
        self._report.row(f"Reservations from {accounting.CALLERS} callers: {self._cluster.size}")
        ours, bare = await accounting.reservation_rates(self._cluster)
        self._report.figure("bare", f"{bare:,.0f} a second")
        self._report.figure(OURS, f"{ours:,.0f} a second")
        self._report.at_least(f"{OURS}'s rate over the bare loop's", ours / bare, 1 / 3)

    async def _bind(self, waiting):
        cluster, options, found = self._cluster, self._options, {}
        self._report.row(f"Binding {options.burst:,} pods, with {waiting:,} waiting: {cluster.size}")
        for contender in self._contenders:
            async with turn(cluster, contender):
                took, pods = await binding.bind_rate(
                    cluster, contender, options.burst, waiting, options.seconds
                )
            await binding.clear(cluster, pods)
            found[contender.name] = took
            text = f"{took.rate:.1f} a second: {took.bound} bound in {took.seconds:.1f} s"
            text += f", and allocated by {took.allocated_seconds:.1f} s"
            self._report.figure(
                contender.name, text + (f"; {took.refused} had been refused" if waiting else "")
            )
            if took.bound:
                self._report.cpu({name: spent / took.bound for name, spent in took.cpu.items()}, "pod")
        return found

    def _judge_bind(self, found):
        for name, target in ((PEER, 5), (FLOOR, 0.4)):
            if name in found:
                ratio = found[OURS].rate / found[name].rate if found[name].bound else math.inf
                self._report.at_least(f"{OURS}'s rate over the {name}'s", ratio, target)

    async def _gang(self):
        cluster, members = self._cluster, self._options.gang
        self._report.row(f"Starting a gang of {members:,}: {cluster.size}")
        ours = next(contender for contender in self._contenders if contender.name == OURS)
        async with turn(cluster, ours):
            took, pods = await binding.gang_start(cluster, ours, members)
        await binding.clear(cluster, pods)
        self._report.figure(OURS, f"{took.bound} bound in {took.seconds:.1f} s")
        self._report.cpu({name: spent / members for name, spent in took.cpu.items()}, "member")
        self._report.at_least("members bound", took.bound, members)

    async def _takeover(self):
        self._report.row(f"Accounting: {self._cluster.size}")
        lists, takeovers, resident = await accounting.takeover(self._cluster)
        for name, times in (("lists", lists), ("takeover", takeovers)):
            self._report.figure(
                name, f"median {median(times):.1f} s, of {', '.join(f'{t:.1f}' for t in times)}"
            )
        self._report.figure("memory", f"at most {resident >> 20} MiB resident")
        self._report.at_most("the takeover's time over the lists'", median(takeovers) / median(lists), 2)
        self._report.at_most("GiB resident", resident / 2**30, 1)
