"""Times the usage recorder and its answers in one process, with the API server's time left out.

python -m tests.benchmarks.usage
"""

import asyncio
import gc
import random
import time

from msgspec.structs import replace

from tests.builders import VENDORS
from tests.support.recorders import MIDNIGHT, Cluster
from tonnage.accounts.changes import ClaimChange
from tonnage.model.use import SliceUse, UseReport
from tonnage.views.idle_search import IdleSearch
from tonnage_view.usage.card_hours import read_card_hours
from tonnage_view.usage.core.amounts import DAY
from tonnage_view.usage.core.progress import Mark, Write
from tonnage_view.usage.core.record import with_write
from tonnage_view.usage.days import day_text
from tonnage_view.usage.store import Store, config_map

PODS, NAMESPACES, DAYS = 50_000, 2500, 400


async def timed(name, work):
    """Print the CPU time of some work, and the most of it between two turns of the event loop."""
    task, longest = asyncio.ensure_future(work), 0
    start = last = time.process_time()
    while not task.done():
        await asyncio.sleep(0.0001)
        longest, last = max(longest, time.process_time() - last), time.process_time()
    print(f"{name:<58}{1000 * (last - start):>7.0f} ms, longest step {1000 * longest:.0f} ms")
    return task.result()


async def recording():
    cluster, rng = Cluster(), random.Random(0)
    uids = [cluster.run(f"team-{n % NAMESPACES}", 0.25, rng.choice(["A100", "T4"])) for n in range(PODS)]
    view = await cluster.start_view()
    claims, cards = cluster.accounts.claims, cluster.accounts.cards("n1")
    uses = (SliceUse(uid, "app", *claims[uid].cards, 900, rng.random() * 25, 999, 25, 7200) for uid in uids)
    cluster.use.add(UseReport(1, "n1", 15, tuple(uses)), 0)
    gc.freeze()

    async def changes():
        for uid in uids[:1000]:
            view.hear(ClaimChange(uid, replace(claims[uid], leaving=True)))
            await asyncio.sleep(0)

    async def idle():
        search = IdleSearch(VENDORS)
        for number, uid in enumerate(uids):
            search.add(claims[uid], cards, cluster.use.of_pod("n1", uid))
            if number % 100 == 0:
                await asyncio.sleep(0)
        return search.report()

    await timed(f"Sample the use of {PODS:,} pods", view.tick())
    await timed("Follow 1,000 changes", changes())
    for _ in range(2):
        cluster.now += 5
        await timed(f"Store {2 * NAMESPACES:,} rows", view.catch_up())
    await timed(f"Search {PODS:,} oversized pods for idle", idle())


async def reading(rows):
    cluster, rng, today = Cluster(), random.Random(0), MIDNIGHT // 86_400
    totals = {(f"team-{n // 2}", "lab", "AB"[n % 2]): rng.choices(range(10**9), k=4) for n in range(rows)}
    content = with_write(None, Write(today * DAY, totals, [], Mark(1, 1)))
    print(f"A day of {rows:,} rows takes {len(content):,} bytes")
    for day in range(today - DAYS + 1, today + 1):
        cluster.kube.put(config_map(f"tonnage-usage-{day_text(day)}", Mark(day, day * DAY), content))
    store = Store(cluster.kube, "tonnage")
    for by, namespace in ((["namespace", "queue", "model"], ""), (["day", "model"], "team-7")):
        work = read_card_hours(store, range(today + 1), by, namespace, today * DAY)
        await timed(f"Read {DAYS} such days by {','.join(by)} {namespace}", work)


async def main():
    gc.set_threshold(10_000)
    await recording()
    for rows in (200, 2 * NAMESPACES):
        await reading(rows)


if __name__ == "__main__":
    asyncio.run(main())
