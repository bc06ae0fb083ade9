"""What `tonnage topology show` and `plan` print, from the graph through the message to the lines."""

import msgspec

from tests.unit.topology.builders import graph, nodes
from tonnage.api.topology import PlanView, Report
from tonnage_cli.topology.view import plan_lines, tree_lines
from tonnage_topology.core.node_labels import LabelPlan
from tonnage_topology.core.report import Tally
from tonnage_topology.core.views import view_changes, view_graph


def sent(message):
    return msgspec.json.decode(msgspec.json.encode(message), type=type(message))


def test_a_tree():
    fabric = graph(
        ("a[1-2]", "l2 top", "d", "s"),
        ("b1", "l2 top"),
        ("c[1-3]", "l1 top", "e"),
        ("A1", None),
        ("A2", ""),
        unreported=("x1", "x2"),
    )
    assert list(tree_lines(sent(view_graph(fabric)))) == [
        "top",
        "|-- l1",
        "|   `-- c[1-3]  (domain e)",
        "`-- l2",
        "    |-- a[1-2]  (domain d / s)",
        "    `-- b1",
        "(no switch)",
        "`-- A[1-2]",
        "(unknown to the provider)",
        "`-- x[1-2]",
    ]


def test_one_switch():
    assert list(tree_lines(view_graph(graph(("n", "l"))))) == ["l", "`-- n"]


def test_a_plan_lists_nodes_with_the_same_changes_together():
    cluster = nodes(n1={}, n2={}, n3={"a": "", "b": "old"})
    plan = LabelPlan(Tally(), {"n3": {"b": None, "a": "x"}, "n2": {"a": "x"}, "n1": {"a": "x"}})
    view = PlanView(view_changes(plan, cluster), Tally(3, 4, ["s", "t"], ["typo"]).report())
    assert list(plan_lines(sent(view))) == [
        "n[1-2]",
        "  + a=x",
        "n3",
        "  ~ a=x (was )",
        "  - b=old",
        "3 to patch, 4 unchanged, 2 skipped, 1 missing. Nothing was written.",
        "missing: typo",
    ]


def test_a_plan_says_if_the_pass_would_be_refused():
    assert list(plan_lines(PlanView([], Report(status=409, error="too many")))) == [
        "0 to patch, 0 unchanged, 0 skipped, 0 missing. Nothing was written.",
        "A pass would be refused: too many",
    ]
