"""The JSON that goes over NATS and to the refit service, and that `-o json` prints."""

import importlib
import json
import pkgutil
from pathlib import Path

import msgspec
import pytest

from tests.pins.pinning import as_json, check_record, read_record
from tests.pins.wire_types import Outline, example
from tonnage.api import subjects
from tonnage.api.accounting import (
    Check,
    Commit,
    Earmark,
    Move,
    Release,
    ReleaseGang,
    Reply,
    Reserve,
    ReserveGang,
)
from tonnage.api.defrag import Defragment, DefragPlan
from tonnage.api.events import Event, EventPage
from tonnage.api.explain import Explain, Explanation
from tonnage.api.feed import Batch, Page, Query
from tonnage.api.gang_parts import GangPart
from tonnage.api.place import Place, Placement
from tonnage.api.queue import ListQueue, QueuePage
from tonnage.api.refit import RefitRequest, RefitResponse
from tonnage.api.topology import GraphView, PlanView, Report
from tonnage.bus.rpc import Failure
from tonnage.model.agent_report import AgentReport
from tonnage.model.deleted_pod import DeletedPod
from tonnage.model.message import Message
from tonnage.views.audit import AuditReport
from tonnage.views.card_hours import CardHours
from tonnage.views.cards import CardReport
from tonnage.views.fleet import FleetMap
from tonnage.views.idle import IdleReport
from tonnage.views.node_details import NodeDetails
from tonnage.views.overview import Overview
from tonnage.views.quota import QuotaReport
from tonnage_cli.doctor.findings import DoctorReport
from tonnage_cli.simulate.view import SimulationReport
from tonnage_credentials.core.model import Progress
from tonnage_scheduler.moves.records import PlaceRecord
from tonnage_simulate.history.report import HistoryReport
from tonnage_topology.handlers import Answer, Call

ROOT = Path(__file__).parents[2]
TYPES = {
    "reserve": Reserve,
    "commit": Commit,
    "release": Release,
    "move": Move,
    "check": Check,
    "reserve-gang": ReserveGang,
    "gang-part": GangPart,
    "release-gang": ReleaseGang,
    "earmark": Earmark,
    "reply": Reply,
    "failure": Failure,
    "journal-batch": Batch,
    "query": Query,
    "query-reply": Page,
    "event": Event,
    "view-events": EventPage,
    "place": Place,
    "place-reply": Placement,
    "explain": Explain,
    "explain-reply": Explanation,
    "queue": ListQueue,
    "queue-reply": QueuePage,
    "defrag": Defragment,
    "defrag-reply": DefragPlan,
    "refit": RefitRequest,
    "refit-reply": RefitResponse,
    "topology-reconcile-reply": Report,
    "topology-graph-reply": GraphView,
    "topology-plan-reply": PlanView,
    "topology-relay": Call,
    "topology-relay-reply": Answer,
    "deleted-pod-annotation": DeletedPod,
    "agent-report-annotation": AgentReport,
    "kept-place-annotation": PlaceRecord,
    "renewal-annotation": Progress,
    "top-output": CardReport,
    "usage-output": CardHours,
    "usage-idle-output": IdleReport,
    "quota-output": QuotaReport,
    "view-overview": Overview,
    "view-fleet": FleetMap,
    "view-node": NodeDetails,
    "audit-output": AuditReport,
    "doctor-output": DoctorReport,
    "simulate-output": SimulationReport,
    "simulate-jobs-output": HistoryReport,
}


def rewritten(content, kind):
    """Return `content` after it has been read as a `kind` and written again."""
    return json.loads(msgspec.json.encode(msgspec.json.decode(json.dumps(content), type=kind)))


def test_fields_keep_their_names_types_limits_and_defaults():
    check_record("fields.txt", Outline(TYPES).text())


def test_messages_are_written_as_recorded():
    check_record(
        "messages.json", as_json({name: rewritten(example(kind), kind) for name, kind in TYPES.items()})
    )


@pytest.mark.parametrize("name", TYPES)
def test_a_recorded_message_is_read_without_loss(name):
    recorded = read_record("messages.json")[name]
    assert rewritten(recorded, TYPES[name]) == recorded


def test_subjects_and_streams_keep_their_names():
    names = sorted(
        value for name, value in vars(subjects).items() if name.isupper() and isinstance(value, str)
    )
    check_record("subjects.txt", "".join(f"{name}\n" for name in names))


def test_every_kind_of_message_has_a_record():
    for package in pkgutil.iter_modules([str(ROOT / "shared"), str(ROOT / "services")]):
        paths = importlib.import_module(package.name).__path__
        for module in pkgutil.walk_packages(paths, f"{package.name}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    recorded, unvisited = Outline(TYPES).paths, Message.__subclasses__()
    while unvisited:
        kind = unvisited.pop()
        unvisited += kind.__subclasses__()
        assert kind in recorded or not kind.__module__.startswith("tonnage"), f"add {kind} to TYPES"
