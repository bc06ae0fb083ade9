"""Draws an explanation."""

from rich.console import Group, RenderableType
from rich.padding import Padding

from tonnage.api.explain import Explanation, WorkloadSummary
from tonnage.views.explanation_text import explanation_sections
from tonnage_cli.terminal import plain


def draw(name: str, explanation: Explanation) -> Group:
    """Return the explanation of the pod `name` as text, leaving out every section that is empty."""
    colour = (
        "green" if explanation.state in ("bound", "held", "fits") and not explanation.remarks else "yellow"
    )
    parts: list[RenderableType] = [
        *([plain(_describe_workload(explanation.workload)), plain("")] if explanation.workload else []),
        plain(f"{name}: {explanation.state}", f"bold {colour}"),
        plain(explanation.message),
    ]
    waiting = explanation.state in ("refused", "ruled-out")
    sections = explanation_sections(explanation)
    sections["It would fit with any one of these"] = [
        f"{number}. {', and '.join(change.text for change in suggestion.changes)} "
        f"(checked on {suggestion.node})"
        for number, suggestion in enumerate(explanation.suggestions, 1)
    ]
    for heading, lines in sections.items():
        if body := [Padding(plain(line), (0, 0, 0, 2), expand=False) for line in lines]:
            parts += ["", plain(heading, "bold"), *body]
    if waiting and not (explanation.suggestions or explanation.kept_for):
        parts += ["", plain("No single change that was tried makes it fit.")]
    return Group(*parts)


def _describe_workload(workload: WorkloadSummary) -> str:
    counts = f"{workload.waiting} waiting, {workload.bound} bound and {workload.ended} ended"
    return f"{workload.kind}/{workload.name} has these pods: {counts}."
