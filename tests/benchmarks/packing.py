"""How much of the GPUs each policy allocates at 130% load, on Alibaba's 2023 trace."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from tonnage.runtime.settings import Settings
from tonnage_simulate.replay import replay
from tonnage_simulate.scenario import read_scenario

TRACE = Path(__file__).parents[3] / "shared/data/alibaba-gpu-2023"
TARGETS = {"default": 95.7, "gpushare100": 87.0}
RUNS = {"tight": ("tight", True), "tight, not steering": ("tight", False), "binpack": ("binpack", False)}


def allocated(folder, trace, policy, steer, seed):
    nodes, pods = folder / "openb_node_list_gpu_node.csv", folder / f"openb_pod_list_{trace}.csv"
    scenario = read_scenario(Settings(), nodes, pods, load=1.3, seed=seed, added=0, like="")
    return replay(scenario, policy, steer=steer, advance=lambda: None).allocated_percent


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, default=TRACE, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=10, help="counted from 42, as in the paper")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument(
        "--lists", nargs="+", default=list(TARGETS), metavar="NAME", help="as in openb_pod_list_NAME.csv"
    )
    options, missed = parser.parse_args(arguments), False
    if not options.trace.is_dir():
        print(f"Packing is skipped: Alibaba's trace is not in {options.trace}.")
        return False
    with ProcessPoolExecutor() as pool:
        for name in options.runs:
            for trace in options.lists:
                run = partial(allocated, options.trace, trace, *RUNS[name])
                each = list(pool.map(run, range(42, 42 + options.seeds)))
                missed |= (short := name == "tight" and fmean(each) < TARGETS.get(trace, 0))
                figures = f"{fmean(each):.2f}% ({min(each):.2f} to {max(each):.2f})"
                print(f"{name:20} {trace:12} {figures}{'  MISSED' * short}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
