"""The sample's nodes, teams and work. The sizes leave it at rest: nothing that waits may evict anybody."""

from tonnage_cli.manifests import Manifest
from tonnage_cli.sample.work import Use, Work
from tonnage_cli.simulation.fleet import Fleet, PlannedNode
from tonnage_cli.simulation.fleet_file import MODELS


def _nodes(prefix: str, model: str, numbers: range, leaf: str) -> Fleet:
    name, memory, cards = MODELS[model]
    return [PlannedNode(f"{prefix}-{n}", leaf, model=name, cards=cards, memory=memory) for n in numbers]


FLEET = [
    *_nodes("h100", "H100", range(4), "leaf-a"),
    *_nodes("h100", "H100", range(4, 8), "leaf-b"),
    *_nodes("a100", "A100-80GB", range(4), "leaf-c"),
    *_nodes("l4", "L4", range(4), "leaf-d"),
]
CORDONED_NODE = "l4-3"
NODE_WITH_A_FAILED_CARD = "l4-2"

# The Queues' specs by name. A queue with no children has the namespace of its own name.
QUEUES: dict[str, Manifest] = {
    "research": {"cards": [{"model": "H100", "guarantee": 56}, {"model": "A100", "guarantee": 8}]},
    "language": {
        "parent": "research",
        "weight": 2,
        "cards": [{"model": "H100", "guarantee": 32, "limit": 48}],
    },
    "vision": {
        "parent": "research",
        "cards": [{"model": "H100", "guarantee": 16}, {"model": "A100", "guarantee": 4}],
    },
    "speech": {
        "parent": "research",
        "cards": [{"model": "H100", "guarantee": 8}, {"model": "A100", "guarantee": 4}],
    },
    "serving": {
        "cards": [{"model": "A100", "guarantee": 12, "reserved": 4}, {"model": "L4", "guarantee": 4}]
    },
    "notebooks": {"cards": [{"model": "L4", "guarantee": 4}, {"model": "A100", "guarantee": 1, "limit": 2}]},
    "batch": {"weight": 0.5},
}
TEAMS = [name for name in QUEUES if all(spec.get("parent") != name for spec in QUEUES.values())]
# By team: the MiB of its ResourceQuota.
MEMORY_QUOTAS = {"notebooks": 250_000, "serving": 1_000_000}


# Each round starts before the next is created, so that the gangs find whole nodes.
ROUNDS = [
    [Work("language", "pretrain", "gang", 4, "H100", cards=8, use=Use(74_000, 96))],
    [
        Work("vision", "segmenter", "gang", 2, "H100", cards=8, use=Use(61_000, 78)),
        Work("language", "align", "job", 1, "A100-80GB", cards=8, use=Use(69_000, 83)),
    ],
    [
        Work("speech", "recogniser", "job", 1, "H100", cards=6, use=Use(52_000, 64)),
        Work("batch", "sweep", "job", 7, "H100", use=Use(18_000, 41)),
        Work("serving", "chat", "deployment", 12, "A100-80GB", memory=40_000, cores=50, use=Use(36_500, 38)),
        Work("serving", "rerank", "deployment", 4, "A100-80GB", memory=40_000, cores=40, use=Use(9000, 11)),
        Work("speech", "voices", "deployment", 6, "A100-80GB", memory=20_000, cores=25, use=Use(17_000, 19)),
        # All of a card's cores with a fifth of its memory, which strands the rest.
        Work("vision", "render", "job", 3, "A100-80GB", memory=16_000, cores=100, use=Use(14_000, 92)),
        Work("notebooks", "fine-tune", "deployment", 2, "A100-80GB", use=Use(6000, idle_hours=19)),
        Work("serving", "embed", "deployment", 6, "L4", memory=10_000, cores=40, use=Use(8800, 31)),
        Work("notebooks", "course", "deployment", 7, "L4", memory=5000, cores=20, use=Use(3100, 8)),
        Work(
            "notebooks", "scratch", "deployment", 4, "L4", memory=8000, cores=20, use=Use(900, idle_hours=5)
        ),
    ],
]
WAITING = [
    Work("vision", "detector", "gang", 2, "H100", cards=8),  # for room
    Work("language", "distil", "gang", 3, "H100", cards=8),  # for its queue's limit
    Work("batch", "evaluate", "job", 2, "H100", cards=4),  # for its turn
    Work("speech", "typo", "deployment", 1, "L4", memory=40_000, cores=30),  # for ever: no L4 is that large
]
