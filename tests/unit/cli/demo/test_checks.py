import msgspec
import pytest

from tonnage_cli.demo.checks import gang_runs, gang_waits, matches_quota
from tonnage_cli.demo.snapshot import GangSnapshot, Snapshot, card_usage
from tonnage_cli.demo.view import show
from tonnage_cli.errors import CommandError
from tonnage_cli.simulation.nodes import card_id, simulated_node
from tonnage_cli.simulation.objects import Node, Pod


def placed(memory=400, phase="Running"):
    annotations = {"hami.io/vgpu-devices-allocated": f"{card_id('n', 0)},NVIDIA,{memory},0:;"}
    return {"metadata": {"annotations": annotations}, "spec": {"nodeName": "n"}, "status": {"phase": phase}}


def refused(message="ResourceQuotaNotFit on 1 of 1 card"):
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    return {"metadata": {}, "status": {"conditions": [condition]}}


def snapshot(pods):
    node = msgspec.convert(simulated_node("n", cards=1, memory=1000), Node)
    pods = msgspec.convert(pods, list[Pod])
    return Snapshot(card_usage([node], pods), pods, "800", None)


def judge(*pods):
    return matches_quota(snapshot(pods), running=2, waiting=1, memory_each=400)


def test_the_expected_outcome_passes():
    assert judge(placed(), placed(), refused())


def test_it_waits_for_pods_to_run_and_for_the_right_reason():
    assert not judge(placed(), placed(phase="Pending"), refused())
    assert not judge(placed(), placed(), refused("CardInsufficientMemory on 1 of 1 card"))


@pytest.mark.parametrize(
    ("pods", "complaint"),
    [
        ([placed(100), placed(100), placed(100)], "3 pods were placed"),
        ([placed(), placed(phase="Failed"), refused()], "ended"),
        ([placed(), placed(700), refused()], "overbooked"),
        ([placed(), placed(300), refused()], "were given 700 MiB"),
    ],
)
def test_a_wrong_outcome_is_an_error(pods, complaint):
    with pytest.raises(CommandError, match=complaint):
        judge(*pods)


def gang(*pods):
    return GangSnapshot(msgspec.convert(pods, list[Pod]), {"a1": "a", "a2": "a", "b1": "b"})


def on(node, phase="Running"):
    return {"metadata": {"name": "m"}, "spec": {"nodeName": node}, "status": {"phase": phase}}


def test_a_gang_waits_once_every_member_says_so():
    first, second = (refused(f"GangWaiting (gang g has {count} of its 3 members)") for count in (1, 2))

    assert gang_waits(gang(first, second), size=3)
    assert not gang_waits(gang(first), size=3)
    assert not gang_waits(gang(refused(), second), size=3)


def test_a_gang_runs_once_all_of_it_does():
    assert gang_runs(gang(on("a1"), on("a2")), size=2)
    assert not gang_runs(gang(on("a1"), on("a2", "Pending")), size=2)
    assert not gang_runs(gang(on("a1"), refused()), size=2)


@pytest.mark.parametrize(
    ("check", "pods", "complaint"),
    [
        (gang_waits, [on("a1", "Pending")], "placed while its gang lacked a member"),
        (gang_runs, [on("a1"), on("b1")], "spans a and b"),
        (gang_runs, [on("a1"), on("bare")], "bare, which has no leaf switch"),
        (gang_runs, [on("a1"), on("a2", "Failed")], "ended"),
    ],
)
def test_a_wrong_outcome_for_a_gang_is_an_error(check, pods, complaint):
    with pytest.raises(CommandError, match=complaint):
        check(gang(*pods), size=2)


def test_the_view_prints_the_clusters_messages_as_they_are(capsys):
    show(snapshot([placed(), refused("[/red] :smile:")]))
    printed = capsys.readouterr().out
    assert "400/1000" in printed
    assert "[/red] :smile:" in printed
