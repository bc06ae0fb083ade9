import asyncio
from collections import Counter

from tests.node.harness.node import reporter


async def test_twenty_pods_started_together_each_get_their_own_slice(node):
    # The kubelet never says which pod it is serving, so distinct sizes expose any mix-up.
    sizes = {f"pod-{number}": {"app": 500 + 50 * number} for number in range(20)}
    sizes["pod-7"]["init"] = 2222

    async def start(number, name):
        inits = [reporter("init", mem=sizes[name]["init"], then="true")] if "init" in sizes[name] else []
        annotations = {"hami.io/numa-alignment": "best-effort"} if number % 2 else {}
        await node.add_pod(name, reporter(mem=sizes[name]["app"]), inits=inits, annotations=annotations)

    await asyncio.gather(*(start(number, name) for number, name in enumerate(sizes)))

    total = Counter()
    for name, asked in sizes.items():
        printed = await node.agreed(name)
        assert {container: memory for container, (_, memory) in printed.items()} == asked
        card, memory = printed["app"]
        total[card] += memory
    await node.until_charged(total)
