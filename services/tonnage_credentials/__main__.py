"""The program of the chart's own pods: `python -m tonnage_credentials renew|hand-over|lift-gates SPEC`."""

import argparse
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from tonnage.kube.client import connect_as_configured
from tonnage.runtime.http import listen
from tonnage.runtime.process import run_service
from tonnage.runtime.settings import Settings, load_settings
from tonnage_credentials.core.model import TOKENS, Spec
from tonnage_credentials.gates import lift_gates
from tonnage_credentials.handover import hand_over
from tonnage_credentials.renewer import Renewer

_QPS, _BURST = 20, 100
# Helm waits five minutes for a hook, and tens of thousands of pods may be gated.
_GATES_QPS = 200


async def _renew(spec: Spec, address: str, settings: Settings) -> None:
    async with connect_as_configured(settings.kube_client, qps=_QPS, burst=_BURST) as kube:
        renewer = Renewer(kube, spec)
        async with listen(address, settings.telemetry, renewer.waiting_for):
            await renewer.run()


async def _hand_over(spec: Spec, entries: list[str], settings: Settings) -> None:
    async with connect_as_configured(settings.kube_client, qps=_QPS, burst=_BURST) as kube:
        await hand_over(kube, spec, entries)


async def _lift_gates(settings: Settings) -> None:
    async with connect_as_configured(settings.kube_client, qps=_GATES_QPS, burst=_BURST) as kube:
        await lift_gates(kube)


def main() -> int:
    """Run the task that the command line names, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tonnage_credentials")
    parser.add_argument("task", choices=["renew", "hand-over", "lift-gates"])
    parser.add_argument("spec", type=partial(msgspec.json.decode, type=Spec), help="as the chart writes it")
    parser.add_argument("--listen", default="127.0.0.1:9395", help="the address of the probes")
    parser.add_argument("--entry", action="append", default=[], help="a mutating webhook of the new manifest")
    arguments = parser.parse_args()
    # Tokens come from a Secret, by variables, since anyone who can read a pod sees its arguments.
    given = {name: os.environ.get(f"GIVEN_TOKEN_{name.upper()}", "") for name in TOKENS}
    spec = msgspec.structs.replace(arguments.spec, tokens=given)
    tasks: dict[str, Callable[[Settings], Awaitable[None]]] = {
        "renew": partial(_renew, spec, arguments.listen),
        "hand-over": partial(_hand_over, spec, arguments.entry),
        "lift-gates": _lift_gates,
    }
    return run_service("credentials", load_settings(None, os.environ), tasks[arguments.task])


if __name__ == "__main__":
    sys.exit(main())
