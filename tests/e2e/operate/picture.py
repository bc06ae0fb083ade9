"""Makes docs/top.svg from `tonnage top` on a throwaway stack: `python -m tests.e2e.operate.picture`."""

import asyncio
import io
import os
import subprocess
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.e2e.operate.cli import COMMAND
from tests.support.world import BY_HAND, world_in
from tonnage_cli.cluster import create, wait_for_namespace
from tonnage_cli.simulation.nodes import simulated_node
from tonnage_cli.stack.control import running_stack

PICTURE = Path(__file__).parents[3] / "docs/top.svg"
WIDTH = 110
NODES = {"a100-0": ("NVIDIA A100", 81920), "l4-0": ("NVIDIA L4", 23034)}
# Namespace, name, node, cards, MiB and cores.
PODS = [
    ("ml", "train", "a100-0", 2, 81920, 100),
    ("web", "chat", "a100-0", 1, 48000, 50),
    ("ml", "tune", "a100-0", 1, 24000, 30),
    ("web", "speech", "l4-0", 1, 16000, 60),
    ("web", "embed", "l4-0", 2, 6000, 20),
    ("dev", "jupyter", "l4-0", 1, 4000, 10),
]
# Rich's own template loads a font from the web.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{
  font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: {char_height}px; white-space: pre;
}}
.{unique_id}-title {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: 18px; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


async def fill(stack):
    async with world_in(stack) as world:
        for name, (model, memory) in NODES.items():
            await create(world.kube, simulated_node(name, model=model, memory=memory))
        for namespace in {pod[0] for pod in PODS}:
            await create(
                world.kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
            )
            await wait_for_namespace(world.kube, namespace)
        own_path = world.pods_path
        for namespace, name, node, cards, memory, cores in PODS:
            world.pods_path = f"/api/v1/namespaces/{namespace}/pods"
            spec = {"nodeSelector": {"kubernetes.io/hostname": node}}
            await world.add_pod(name, gpu=cards, mem=memory, cores=cores, spec=spec)
            await world.running(name)
        await world.hold(await world.add_pod("eval", mem=30000, cores=25, scheduler=BY_HAND), "a100-0")
        world.pods_path = own_path


def main():
    with tempfile.TemporaryDirectory() as folder, running_stack(Path(folder), nodes=0) as stack:
        asyncio.run(fill(stack))
        environ = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(WIDTH)}
        output = subprocess.check_output([*COMMAND, "top", "--dir", stack.root], env=environ, timeout=60)
    console = Console(file=io.StringIO(), record=True, width=WIDTH)
    console.print(Text.from_ansi(output.decode().rstrip("\n")))
    PICTURE.write_text(console.export_svg(title="tonnage top", code_format=TEMPLATE, unique_id="top"))


if __name__ == "__main__":
    main()
