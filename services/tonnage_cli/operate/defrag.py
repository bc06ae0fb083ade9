"""`tonnage defrag`: asks a scheduler which pods it would move to make room, or has it move them."""

from collections import Counter
from collections.abc import Iterator

from tonnage.api import subjects
from tonnage.api.defrag import TIMEOUT_SECONDS, Defragment, DefragPlan, RoomMade
from tonnage.inquiry.asking import ask_scheduler
from tonnage.views.text import counted
from tonnage_cli.operate.queue import table
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import print_json

_HEADINGS = "For", "Move", "Cards", "From", "To", "State"


def defragment(target: Target, output: Format, *, apply: bool) -> bool:
    """Print the plan, or carry it out. Return False if some of it was to be begun and was not."""

    async def ask(remote: Remote) -> DefragPlan:
        bus = await remote.bus("operator" if apply else "reader")
        subject = subjects.DEFRAG_APPLY if apply else subjects.DEFRAG
        return await ask_scheduler(bus, subject, Defragment(), DefragPlan, TIMEOUT_SECONDS)

    plan = run_with_remote(target, ask)
    if output is Format.JSON:
        print_json(plan)
    else:
        print("\n".join(lines(plan)), flush=True)
    return all(work.state != "not-begun" for work in plan.work)


def lines(plan: DefragPlan) -> Iterator[str]:
    """Yield a row for each moved pod, and then what has been done."""
    if plan.work:
        yield from table([_HEADINGS, *(row for work in plan.work for row in _rows(work))], ("Cards",))
        yield ""
    elif plan.complete:
        yield (
            "No move would make room for the waiting work."
            if plan.waiting
            else "Nothing is waiting for room."
        )
    moves = Counter[str]()
    for work in plan.work:
        moves[work.state] += len(work.moves)
    if moves["planned"]:
        yield f"Nothing was changed. With --apply, this restarts {counted(moves['planned'], 'pod')}."
    if moves["begun"]:
        yield f"Moving {counted(moves['begun'], 'pod')}. A place is kept for each replacement."
    if moves["not-begun"]:
        yield f"Did not begin {counted(moves['not-begun'], 'move')}. `tonnage queue` shows what still waits."
    if not plan.complete:
        yield "The plan was cut short, so further moves may help too."


def _rows(work: RoomMade) -> Iterator[tuple[str, ...]]:
    name = f"{work.namespace}/{'gang/' if work.kind == 'gang' else ''}{work.name}"
    for pod in work.moves:
        source, target = pod.from_node, pod.to_node
        if source == target:
            source, target = f"{source} ({','.join(pod.from_cards)})", f"{target} ({','.join(pod.to_cards)})"
        yield (
            name,
            f"{pod.namespace}/{pod.name}",
            f"{pod.cards:g}",
            source,
            target,
            work.state.replace("-", " "),
        )
