"""What `tonnage defrag` prints."""

import pytest

from tonnage.api.defrag import DefragPlan, MovedPod, RoomMade
from tonnage_cli.operate.defrag import lines

ACROSS = MovedPod("web", "chat\x1b[2J", 0.5, "n1", ["a"], "n0", ["b"])
WITHIN = MovedPod("web", "tiny", 0.125, "n0", ["c"], "n0", ["b"])


def test_each_move_has_a_row_and_names_stay_text():
    work = [
        RoomMade("gang", "ml", "train", ["n1"], [ACROSS], "begun"),
        RoomMade("pod", "ml", "one", ["n0"], [WITHIN], "not-begun"),
    ]
    printed = list(lines(DefragPlan(5, work, complete=False)))
    assert [" ".join(line.split()) for line in printed] == [
        "For Move Cards From To State",
        "ml/gang/train web/chat\\x1b[2J 0.5 n1 n0 begun",
        "ml/one web/tiny 0.125 n0 (c) n0 (b) not begun",
        "",
        "Moving 1 pod. A place is kept for each replacement.",
        "Did not begin 1 move. `tonnage queue` shows what still waits.",
        "The plan was cut short, so further moves may help too.",
    ]


@pytest.mark.parametrize(("waiting", "start"), [(0, "Nothing is waiting"), (3, "No move would make room")])
def test_an_empty_plan_says_why(waiting, start):
    [line] = lines(DefragPlan(waiting, [], complete=True))
    assert line.startswith(start)
