"""How many leaf switches gangs span with and without the preference, on a generated cluster."""

import argparse
import tempfile
from math import ceil
from pathlib import Path
from random import Random
from statistics import fmean

from tonnage.runtime.settings import Settings
from tonnage_simulate.replay import replay
from tonnage_simulate.scenario import read_scenario

NODES, NODES_A_LEAF, LEAVES_A_SPINE = 512, 16, 8
LOAD = 0.95
# Cards, and thousandths of each.
SINGLES = (1, 250), (1, 500), (1, 1000), (2, 1000), (4, 1000)
GANG_SIZES, GANG_CARDS = (2, 4, 8, 16, 32), (4, 8)


def nodes_sheet(shuffled):
    """Ties between nodes go by name, so names that follow the cabling help a gang with no preference."""
    places = Random(0).sample(range(NODES), NODES) if shuffled else range(NODES)
    leaves = (place // NODES_A_LEAF for place in places)
    rows = (f"n{n:03},128000,1048576,8,l{leaf},s{leaf // LEAVES_A_SPINE}" for n, leaf in enumerate(leaves))
    return "\n".join(["sn,cpu_milli,memory_mib,gpu,leaf,spine", *rows])


def pods_sheet():
    """Two thirds of the GPUs asked for are in gangs."""

    def pod(cards, share):
        return f"p,{8 * cards * share},{64 * cards * share},{cards},{share}"

    rows = [f"{pod(*each)},," for each in SINGLES] * 96
    for size in GANG_SIZES:
        for number, cards in enumerate(GANG_CARDS * 2):
            rows += [f"{pod(cards, 1000)},g{size}-{number},{size}"] * size
    return "\n".join(["name,cpu_milli,memory_mib,num_gpu,gpu_milli,gang,gang_size", *rows])


def measure(folder, policy, seed):
    files = folder / "nodes", folder / "pods"
    scenario = read_scenario(Settings(), *files, load=LOAD, seed=seed, added=0, like="", prefer="leaf")
    return replay(scenario, policy, steer=True, advance=lambda: None).gangs, scenario.gangs


def summary(runs):
    pairs = [pair for report, parties in runs for pair in zip(report.each, parties, strict=True)]
    both = [pair for pair in pairs if pair[0].with_preference.known and pair[0].without_preference.known]
    least = fmean(ceil(party.cards / (8 * NODES_A_LEAF)) for _, party in both)
    yield f"{len(pairs)} gangs, {len(both)} compared, which need {least:.2f} leaves at the least"
    for side in ("with_preference", "without_preference"):
        leaves = [getattr(gang, side).leaves for gang, _ in both]
        tallies = [getattr(report, side) for report, _ in runs]
        yield (
            f"  {side:19} {fmean(leaves):.2f} leaves, {leaves.count(1) / len(leaves):.0%} within one, "
            f"{sum(each.started for each in tallies)} started, "
            f"{fmean(each.allocated_percent for each in tallies):.2f}% allocated"
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="counted from 42")
    parser.add_argument("--policy", choices=("binpack", "spread", "tight"), default="tight")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("pods").write_text(pods_sheet())
        for title, shuffled in (("Names follow the cabling", False), ("Names shuffled", True)):
            (folder / "nodes").write_text(nodes_sheet(shuffled))
            runs = [measure(folder, options.policy, seed) for seed in range(42, 42 + options.seeds)]
            print(f"{title}:", "\n".join(summary(runs)), flush=True)


if __name__ == "__main__":
    main()
