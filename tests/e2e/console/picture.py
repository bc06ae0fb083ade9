"""Makes docs/console.png from the console over `tonnage up --sample`, on a throwaway stack."""

import argparse
import asyncio
import tempfile
from pathlib import Path

from tests.support.browser import console_command, drawn, watched_page
from tests.support.waiting import until
from tonnage_cli.stack.control import running_stack

PICTURE = Path(__file__).parents[3] / "docs/console.png"
# By name: the screen, and the parameters of its address.
SCENES = {
    "overview": ("", {}),
    "fleet": ("fleet", {}),
    "fleet-gang": ("fleet", {"find": "vision/gang/segmenter"}),
    "fleet-node": ("fleet", {"node": "a100-1"}),
    "queues": ("queues", {}),
    "waiting": ("waiting", {}),
    "waiting-explained": ("waiting", {"work": "vision/gang/detector"}),
    "usage": ("usage", {}),
    "usage-idle": ("usage", {"part": "idle"}),
    "fit": ("fit", {"memory": "16000", "cores": "20", "cpu": "4", "ram": "16Gi", "in": "serving"}),
    "fit-refused": ("fit", {"cards": "8", "in": "vision"}),
    "namespace-overview": ("", {"ns": "speech"}),
    "namespace-fleet": ("fleet", {"ns": "speech"}),
}
LOOKS = {"light": ("light", 1280), "dark": ("dark", 1280), "narrow": ("light", 420)}


async def save(page, path, scheme, width):
    await page.emulate_media(color_scheme=scheme)
    await page.set_viewport_size({"width": width, "height": 800})
    await page.screenshot(path=path, full_page=not await page.locator(".panel").count())


async def all_are_measured(page, console):
    response = await page.request.get(console.at("api/overview"))
    total = response.ok and (await response.json())["total"]["capacity"]
    return total and total["measured"] > total["granted"] - 0.01


async def take_pictures(stack, folder):
    async with watched_page() as page, console_command("--dir", stack.root, "--no-browser") as console:
        await until(lambda: all_are_measured(page, console))
        for name, (screen, parameters) in (SCENES if folder else {"fleet": SCENES["fleet"]}).items():
            await page.goto(console.at(screen, **parameters))
            await drawn(page)
            if name == "fleet":
                await save(page, PICTURE, *LOOKS["light"])
            for look in LOOKS if folder else ():
                await save(page, folder / f"{name}-{look}.png", *LOOKS[look])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.e2e.console.picture", description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER", help="also save every screen there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, running_stack(Path(home), sample=True) as sample:
        asyncio.run(take_pictures(sample, options.all))
