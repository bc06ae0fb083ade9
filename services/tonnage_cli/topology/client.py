"""Sends one request to the topology service, and prints its answer."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
import typer
from msgspec.structs import replace

from tonnage.api import subjects
from tonnage.api.topology import MAX_PAYLOAD_BYTES, GraphView, Part, Payload, PlanView, Report
from tonnage.bus import rpc
from tonnage.model.errors import Invalid
from tonnage_cli.errors import CommandError
from tonnage_cli.options import Target, printable
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.topology.view import plan_lines, tree_lines
from tonnage_topology.core.payload import parse_json, read_payload, without_engine_param

T = TypeVar("T")

_DISCOVERY_SECONDS = 150
# Labelling 5,000 nodes at the default limit takes a third of this.
_PASS_SECONDS = 3600


class Client:
    """One run of a `tonnage topology` command, with the request that its options describe."""

    def __init__(self, target: Target, payload: Path | None, model: str, *, as_json: bool) -> None:
        self._request = _read(payload) if payload else Payload()
        if model:
            self._request = replace(
                self._request, provider=Part(name="test", params={"modelFileName": model})
            )
        self._target = target
        self._as_json = as_json

    def show(self) -> None:
        """Print the fabric that the provider reports."""
        self._print(self._ask(subjects.TOPOLOGY_GRAPH, GraphView, _DISCOVERY_SECONDS), tree_lines)

    def plan(self) -> None:
        """Print the label changes that a pass would make."""
        self._print(self._ask(subjects.TOPOLOGY_PLAN, PlanView, _DISCOVERY_SECONDS), plan_lines)

    def apply(self, allow_removals: bool) -> None:
        """Run a pass, and print its report. Raise `CommandError` if the pass was refused or failed."""
        if allow_removals:
            engine = without_engine_param(self._request, "allowRemovals").engine
            params = (engine.params or {}) | {"allowRemovals": True}
            self._request = replace(self._request, engine=replace(engine, params=params))
        report = self._ask(subjects.TOPOLOGY_RECONCILE, Report, _PASS_SECONDS, "operator")
        if self._as_json or report.status == 200 or report.failed:
            self._print(report, lambda report: report.text().splitlines())
        if report.status != 200:
            raise CommandError(report.error)

    def _ask(self, subject: str, reply: type[T], seconds: float, role: str = "reader") -> T:
        async def ask(remote: Remote) -> T:
            return await rpc.call(await remote.bus(role), subject, self._request, reply, seconds)

        return run_with_remote(self._target, ask)

    def _print(self, reply: T, lines: Callable[[T], Iterable[str]]) -> None:
        if self._as_json:
            typer.echo(json.dumps(msgspec.to_builtins(reply), indent=2))
        else:
            typer.echo("\n".join(map(printable, lines(reply))))


def _read(path: Path) -> Payload:
    with path.open("rb") as file:
        content = file.read(MAX_PAYLOAD_BYTES + 1)
    try:
        if len(content) > MAX_PAYLOAD_BYTES:
            raise Invalid(f"a payload may have {MAX_PAYLOAD_BYTES >> 10} KiB")
        if not content.strip():
            raise Invalid("it is empty")
        return read_payload(parse_json(content))
    except Invalid as error:
        raise CommandError(f"{path}: {error}") from error
