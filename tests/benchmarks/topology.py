"""How close the labeller comes to its rate limit, and how planning grows. Run it with `make bench`."""

import asyncio
import statistics
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.support.fabric import Fabric
from tests.support.waiting import until
from tests.support.world import world_in
from tonnage.model.objects import Metadata
from tonnage_cli.simulation.topology_model import simulated_model
from tonnage_cli.stack.control import running_stack
from tonnage_topology.core.model_file import read_model
from tonnage_topology.core.node_labels import LabelKeys, plan_labels
from tonnage_topology.core.params import K8sParams
from tonnage_topology.core.views import view_changes

BURST = 10
SECONDS = {5: 30, 100: 15}
# The API server stamps a request a little after its token was taken, and not always equally late.
JITTER = 0.1


def plan_seconds(count):
    names = [f"node-{n}" for n in range(count)]
    model = simulated_model(names).encode()
    nodes = {name: Metadata(name, labels={f"other-{n}": "x" for n in range(30)}) for name in names}
    times = []
    for _ in range(15):
        began = time.perf_counter()
        view_changes(plan_labels(read_model(model), nodes, {}, LabelKeys.of(K8sParams())), nodes)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def most_over_the_limit(times, qps):
    """The most by which any stretch of time had more requests than the bucket allows."""
    level = worst = 0
    for before, now in zip([times[0], *times], times, strict=False):
        level = max(level - (now - before) * qps, 0) + 1
        worst = max(worst, level - BURST - JITTER * qps)
    return worst


async def patch_rate(stack, qps):
    """Patches a second, not counting the burst, and the excess over the limit of all its requests."""
    count = qps * SECONDS[qps] + BURST
    async with world_in(stack) as world:
        fabric = Fabric(world, world.urls["nats"], stack.models)
        await fabric.connect()
        for first in range(0, count, 100):
            await fabric.add_nodes(range(first, min(first + 100, count)))
        fabric.write_model((range(count), ["leaf", "spine", "core"], "domain"))

        async def all_known():
            return (await fabric.ask("plan", fabric.payload()))["report"]["missing"] == 0

        await until(all_known)
        mark, began = fabric.audit_mark(), time.time()
        assert (await fabric.reconcile())["patched"] == count
        await until(lambda: fabric.requests(mark)["patch", "nodes"] == count)
        entries = fabric.audited(mark, everything=True)
        await fabric.bus.close()

    def arrivals(entries):
        return sorted(datetime.fromisoformat(e["requestReceivedTimestamp"]).timestamp() for e in entries)

    ended = arrivals(entry for entry in entries if entry["objectRef"]["resource"] == "nodes")[-1]
    return (count - BURST) / (ended - began), most_over_the_limit(arrivals(entries), qps)


def main():
    small, large = plan_seconds(500), plan_seconds(5000)
    print(
        f"plan: 500 nodes {small * 1000:.1f} ms, 5,000 nodes {large * 1000:.1f} ms, ratio {large / small:.1f}"
    )
    met = large / small < 15
    for qps in SECONDS:
        with tempfile.TemporaryDirectory() as folder:
            (config := Path(folder, "settings.yaml")).write_text(
                f"kubeClient: {{qps: {qps}, burst: {BURST}}}"
            )
            with running_stack(Path(folder, "stack"), nodes=0, config=config) as stack:
                rate, excess = asyncio.run(patch_rate(stack, qps))
        good = rate >= 0.9 * qps and not excess
        met &= good
        figures = f"{rate:.2f} patches/s ({rate / qps:.1%}), {excess:.2f} requests over the limit"
        print(f"limit {qps} QPS: {figures}{'' if good else '  MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
