"""Draws a topology graph and a plan of label changes as lines of text."""

from collections.abc import Iterator

from tonnage.api.topology import GraphView, NodeGroup, PlanView
from tonnage_topology.core.hostlist import compact

_Tree = dict[str, "_Tree"]


def tree_lines(graph: GraphView) -> Iterator[str]:
    """Yield the fabric as a tree, with the widest switches as roots and the nodes as leaves."""
    roots: _Tree = {}
    for group in sorted(graph.groups, key=lambda group: (not group.tiers, group.tiers[::-1])):
        branch = roots
        for switch in reversed(group.tiers or ("(no switch)",)):
            branch = branch.setdefault(switch, {})
        branch[_leaf(group)] = {}
    if graph.unreported:
        roots["(unknown to the provider)"] = {compact(graph.unreported): {}}
    for root, branch in roots.items():
        yield root
        yield from _branches(branch, "")


def _leaf(group: NodeGroup) -> str:
    domain = " / ".join(filter(None, (group.domain, group.sub_domain)))
    return compact(group.nodes) + (f"  (domain {domain})" if domain else "")


def _branches(tree: _Tree, indent: str) -> Iterator[str]:
    for position, (name, below) in enumerate(tree.items(), 1):
        last = position == len(tree)
        yield f"{indent}{'`--' if last else '|--'} {name}"
        yield from _branches(below, indent + ("    " if last else "|   "))


def plan_lines(plan: PlanView) -> Iterator[str]:
    """Yield each group of nodes with its label changes, and then the totals."""
    for change in plan.changes:
        yield compact(change.nodes)
        for label in change.labels:
            if label.old is None or label.new is None:
                yield f"  + {label.key}={label.new}" if label.old is None else f"  - {label.key}={label.old}"
            else:
                yield f"  ~ {label.key}={label.new} (was {label.old})"
    report = plan.report
    yield (
        f"{report.patched} to patch, {report.unchanged} unchanged, {report.skipped} skipped, "
        f"{report.missing} missing. Nothing was written."
    )
    yield from report.details()
    if report.error:
        yield f"A pass would be refused: {report.error}"
