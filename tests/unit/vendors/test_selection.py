"""Which cards a container gets, where its vendor has a say."""

import pytest

from tests.builders import GPU_POLICY
from tests.support.vendors import ROWS, listing
from tests.unit.vendors.bench import Bench, annotated, asking, edited

NUMA = "NumaNotFit"


def only(row, *indexes, cards=16):
    """Cordons the other cards."""
    closed = (row.card("n1", index) for index in range(cards) if index not in indexes)
    return {"hami.io/device-cordon": ",".join(closed)}


def ascend_node(word, cards, **annotations):
    text = listing(4, 65536, 20, word)([f"n1-card-{index}" for index in range(cards)])
    return {
        "metadata": {"name": "n1", "annotations": {f"hami.io/node-register-{word}": text} | annotations},
        "status": {"allocatable": {f"huawei.com/{word}": str(4 * cards)}},
    }


@pytest.mark.parametrize(
    ("name", "use", "avoid"),
    [
        *(
            (name, f"{domain}/use-gpuuuid", f"{domain}/nouse-gpuuuid")
            for name, domain in {
                "hygon": "hygon.com",
                "biren": "birentech.com",
                "vastai": "vastaitech.com",
                "cambricon": "cambricon.com",
                "mthreads": "mthreads.ai",
                "kunlun": "baidu.com",
                "kunlun-vxpu": "baidu.com",
                "metax-sgpu": "metax-tech.com",
                "enflame-drs": "enflame.com",
            }.items()
        ),
        *(
            (name, f"hami.io/use-{word}-uuid", f"hami.io/no-use-{word}-uuid")
            for name, word in {
                "ascend": "Ascend910B3",
                "iluvatar": "MR-V100",
                "kunlun": "xpu",
                "kunlun-vxpu": "xpu",
                "custom": "Acme",
            }.items()
        ),
        ("amd", "amd.com/use-gpu-uuid", "amd.com/nouse-gpu-uuid"),
        ("neuron", "aws.amazon.com/use-neuron-uuid", "aws.amazon.com/nouse-neuron-uuid"),
    ],
)
def test_id_selectors(name, use, avoid):
    row = ROWS[name]
    for key, indexes in ((use, [1]), (avoid, [0, 2, 3])):
        selector = {key: ", ".join(row.card("n1", index) for index in indexes)}
        assert Bench(row.node()).run(row.container(), annotations=selector).outcome == [1]


@pytest.mark.parametrize(("second", "outcome"), [((1, 2), [1]), ((2, 3), "CardUuidMismatch on 4 of 4 cards")])
def test_both_of_kunluns_selectors_apply(second, outcome):
    row = ROWS["kunlun"]
    lists = {"baidu.com/use-gpuuuid": (0, 1), "hami.io/use-xpu-uuid": second}
    annotations = {key: ",".join(row.card("n1", n) for n in indexes) for key, indexes in lists.items()}
    assert Bench(row.node()).run(row.container(), annotations=annotations).outcome == outcome


@pytest.mark.parametrize(("name", "key"), [("amd", "amd.com/{}-gputype"), ("hygon", "hygon.com/{}-dcutype")])
def test_type_selectors(name, key):
    row = ROWS[name]
    node = edited(row, [{"type": "Old"}, {"type": "A-New-One"}, {"type": "Old"}])
    for annotations in ({key.format("use"): "new"}, {key.format("nouse"): "old"}):
        assert Bench(node).run(row.container(), annotations=annotations).outcome == [1]


@pytest.mark.parametrize("name", ["kunlun", "kunlun-vxpu"])
@pytest.mark.parametrize(
    ("free", "count", "chosen"),
    [
        ("01234567", 8, "01234567"),
        ("0123456", 8, None),
        ("01234567", 3, None),
        ("01234567", 4, "0123"),
        ("0123567", 1, "5"),
        ("01456", 1, "4"),
        ("0127", 1, "7"),
        ("012367", 2, "67"),
        ("15", 2, "15"),
        ("16", 2, None),
        ("0246", 4, "0246"),
        ("012467", 4, "0246"),
        ("0167", 4, None),
    ],
)
def test_kunlun_takes_cards_that_are_wired_together(name, free, count, chosen):
    row = ROWS[name]
    bench = Bench(annotated(row.node(cards=8), only(row, *map(int, free))))
    outcome = bench.run({"name": "app", "resources": {"limits": {row.count: str(count)}}}).outcome
    if chosen:
        assert outcome == list(map(int, chosen))
    else:
        assert NUMA in outcome or "AllocatedCardsInsufficientRequest" in outcome


@pytest.mark.parametrize(
    ("instance", "free", "limits", "chosen"),
    [
        ("inf2.48xlarge", [0, 2, 3, 4], {"neuron": 3}, [2, 3, 4]),
        ("inf2.48xlarge", [0, 2, 3], {"neuroncore": 4}, [2, 3]),
        ("inf2.48xlarge", [0, 2, 4], {"neuron": 2}, None),
        ("trn1.32xlarge", range(1, 9), {"neuron": 4}, [4, 5, 6, 7]),
        ("trn1.32xlarge", range(1, 7), {"neuron": 4}, None),
        ("trn1.32xlarge", range(16), {"neuron": 2}, None),
        ("trn1.32xlarge", range(16), {"neuron": 16}, list(range(16))),
    ],
)
def test_several_neuron_devices_are_adjacent(instance, free, limits, chosen):
    node = annotated(ROWS["neuron"].node(cards=16), only(ROWS["neuron"], *free))
    node["metadata"]["labels"]["node.kubernetes.io/instance-type"] = instance
    outcome = Bench(node).run(asking("aws.amazon.com", **limits)).outcome
    assert outcome == chosen if chosen else NUMA in outcome


def test_a_run_of_neuron_devices_gives_way_to_the_runs_of_later_containers():
    node = annotated(ROWS["neuron"].node(cards=8), only(ROWS["neuron"], 0, 1, 2, 3, 5, 6, 7))
    node["metadata"]["labels"]["node.kubernetes.io/instance-type"] = "inf2.48xlarge"
    apps = (asking("aws.amazon.com", f"c{n}", neuron=count) for n, count in enumerate([3, 2, 2]))
    assert Bench(node).run(*apps).outcome == [5, 6, 7, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "info"),
    [
        ("ascend", lambda group: {"NetworkID": group}),
        ("vastai", lambda group: {"DeviceStrategy": "die", "AIC": f"board{group}"}),
    ],
)
def test_cards_come_from_the_largest_group_first(name, info):
    row = ROWS[name]
    node = edited(row, [{"custominfo": info(group)} for group in (0, 1, 0, 1, 0, 0, 2, 1)])
    assert Bench(node).run(row.container(many=True)).outcome == [0, 2, 4, 5]


@pytest.mark.parametrize(("strategy", "fits"), [("die", False), ("card", True)])
def test_vastais_mutex_covers_the_board(strategy, fits):
    row = ROWS["vastai"]
    bench = Bench(edited(row, 2 * [{"custominfo": {"DeviceStrategy": strategy, "AIC": "board"}}]))
    bench.run(row.container())
    refusal = bench.run(row.container(), annotations={GPU_POLICY: "mutex"}).refusal
    assert not refusal if fits else "ExclusiveDeviceAllocateConflict on 1 of 2 cards" in refusal


@pytest.mark.parametrize(
    ("free", "count", "chosen"), [("12345", 4, "2345"), ("0236", 1, "23"), ("1256", 2, "")]
)
def test_910c_takes_whole_pairs(free, count, chosen):
    node = ascend_node("Ascend910C", 8, **only(ROWS["ascend"], *map(int, free)))
    outcome = Bench(node).run(asking("huawei.com", Ascend910C=count)).outcome
    assert outcome == list(map(int, chosen)) if chosen else NUMA in outcome


def test_a_chip_does_not_take_the_cards_of_one_whose_name_starts_alike():
    bench = Bench(ascend_node("Ascend910B4-1", 1))
    assert bench.run(asking("huawei.com", Ascend910B4=1)).outcome == "NodeInsufficientDevice"
    assert bench.run(asking("huawei.com", Ascend910B4_1=1)).outcome == [0]


@pytest.mark.parametrize(
    ("said", "setting", "fits"),
    [(None, False, False), (None, True, True), ("true", False, True), ("false", True, False)],
)
def test_soft_mode_needs_the_nodes_annotation_or_else_the_setting(said, setting, fits):
    row = ROWS["ascend"]
    node = annotated(row.node(cards=1), {"hami-vnpu-core": said})
    bench = Bench(node, settings={"vnpus": {"hamiVnpuCore": setting}})
    outcome = bench.run(row.container(), annotations={"huawei.com/vnpu-mode": "hami-core"}).outcome
    assert outcome == ([0] if fits else "ModeNotFit on 1 of 1 card")


@pytest.mark.parametrize(("count", "chosen"), [(2, [1, 4]), (3, [0, 2, 5]), (5, [0, 1, 2, 4, 5])])
def test_whole_sgpu_cards_come_from_the_smallest_link_zone_that_is_enough(count, chosen):
    node = edited(ROWS["metax-sgpu"], [{"linkZone": zone} for zone in (1, 2, 1, 0, 2, 1, 0)])
    assert Bench(node).run(asking("metax-tech.com", sgpu=count)).outcome == chosen


def test_all_of_a_moore_threads_pods_containers_share_one_card():
    row = ROWS["mthreads"]
    assert Bench(row.node()).run(row.container(), row.container("second")).outcome == [3, 3]
    large = [asking("mthreads.com", name, vgpu=1, sgpu_memory=64) for name in "ab"]
    assert (
        Bench(row.node()).run(*large).outcome
        == "CardInsufficientMemory on 1 of 4 cards and CardNotFoundCustomFilterRule on 3 of 4 cards"
    )


@pytest.mark.parametrize("limits", [{"drs_gcu": 2}, {"gcu_memory": 41}, {"gcu_memory": 40961}])
def test_an_enflame_request_that_no_profile_serves(limits):
    assert (
        Bench(ROWS["enflame-drs"].node()).run(asking("enflame.com", **limits)).outcome
        == "ModeNotFit on 4 of 4 cards"
    )
