"""The agent's inventory and limits on this machine's own cards, with no cluster and no container."""

import json
import os
import subprocess
import sys

import pynvml

from tests.unit.agent.builders import READER, pod
from tonnage.model.objects import Metadata, Node
from tonnage.vendors.builtin.nvidia import SCORE_KEY, Nvidia
from tonnage.vendors.config import NvidiaSettings
from tonnage_agent.cards.annotations import write_registration, write_scores

LIMIT_MIB = 2048


async def test_the_ledger_would_see_every_card_that_the_driver_has(inventory):
    cards = list(inventory.cards.values())
    annotations = {
        "hami.io/node-nvidia-register": write_registration(cards),
        SCORE_KEY: write_scores(inventory.links) or "",
    }
    problems = []
    read = Nvidia(NvidiaSettings()).discover(Node(Metadata(annotations=annotations)), problems).cards

    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    assert [card.id for card in read] == [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
    assert (problems, [card.id for card in read if not card.healthy or card.memory < 1024]) == ([], [])
    assert [len(inventory.links[card.id]) for card in read] == [len(read) - 1] * len(read)

    await inventory.rescan()
    assert list(inventory.cards.values()) == cards


def check_limit(environ):
    command = [sys.executable, "-m", "tonnage.runtime.limit_check", str(LIMIT_MIB)]
    done = subprocess.run(command, env=os.environ | environ, capture_output=True, text=True, timeout=120)
    assert done.stdout, f"the check ended with status {done.returncode}: {done.stderr}"
    return json.loads(done.stdout.splitlines()[-1])


def test_an_allocation_is_held_to_its_slice(hami_core, inventory):
    card = next(iter(inventory.cards))
    allocation = READER.next_container(pod(f"{card},NVIDIA,{LIMIT_MIB},0:;"), 1)
    setup = hami_core.prepare(allocation, inventory.cards)
    # In a container, the runtime hides the other cards, and /etc/ld.so.preload loads the library.
    environ = setup.env | {"CUDA_VISIBLE_DEVICES": card}
    preload = next(mount for mount in setup.mounts if mount.container_path == "/etc/ld.so.preload")

    unlimited = check_limit(environ)
    limited = check_limit(environ | {"LD_PRELOAD": preload.host_path.read_text().strip()})

    assert "nothing enforces the limit" in unlimited["problem"], "the card needs 3 GiB free"
    assert (limited["problem"], limited["held"], limited["cards"]) == ("", True, 1)
