"""What holds for every vendor: the quota gate, the lock, and a record from which the claim is rebuilt."""

import msgspec
import pytest

from tests.builders import pod_json
from tests.support.vendors import LOCK, MANY, MLU_LOCK, ROWS
from tests.unit.vendors.bench import EVERY_VENDOR, Bench, annotated, plain
from tonnage.deviceplugin.node_lock import required_locks
from tonnage.model.devices import NO_LOAD, Load
from tonnage.model.objects import Pod
from tonnage.vendors.builtin.ascend import Ascend
from tonnage.vendors.builtin.iluvatar import Iluvatar

QUOTA = "ResourceQuotaNotFit"
# Init containers, then apps: `d` has a device, `m` many, `s` is a sidecar with one, and `-` has none.
SHAPES = [("", "d"), ("", "m"), ("", "d-d"), ("d", "-"), ("-", "d"), ("-d", "d-"), ("s", "d"), ("sd-", "-d")]


@pytest.fixture(params=ROWS)
def row(request):
    return ROWS[request.param]


def run(bench, row, shape):
    def made(kind, name):
        return plain(name) if kind == "-" else row.container(name, many=kind == "m", sidecar=kind == "s")

    inits, apps = ([made(kind, f"c{side}{n}") for n, kind in enumerate(shape[side])] for side in (0, 1))
    placed = bench.run(*apps, inits=inits)
    assert not placed.refusal
    return placed


def test_every_vendor_has_a_row():
    words = {row.word for row in ROWS.values()}
    families = {type(EVERY_VENDOR[word]) for word in words} & {Ascend, Iluvatar}
    assert [v.spec.name for v in EVERY_VENDOR if v.spec.name not in words and type(v) not in families] == []


def test_pods_are_granted_until_the_quota_is_spent(row):
    bench = Bench(row.node(), hard=row.hard(3 * row.cost))
    *granted, refused = (bench.run(row.container()) for _ in range(4))
    assert [placed.refusal for placed in granted] == ["", "", ""]
    assert QUOTA in refused.refusal
    assert bench.accounts.used["ml"][row.quota] == 3 * row.cost * row.unit
    bench.delete(granted[0])
    assert not bench.run(row.container()).refusal


def test_cards_are_counted_against_a_quota(row):
    bench = Bench(row.node(), hard={f"limits.{row.count}": "2"})
    first, second, third = (bench.run(row.container()).refusal for _ in range(3))
    assert (first, second, QUOTA in third) == ("", "", True)


def test_no_slice_is_free_of_a_cores_quota(row):
    resource = EVERY_VENDOR[row.word].spec.cores_resource
    bench, app = Bench(row.node()), row.container()
    app["resources"]["limits"].pop(resource, None)
    app["resources"]["limits"].setdefault(row.count, "1")
    assert not bench.run(app).refusal
    assert (bench.accounts.used["ml"].get(resource, 0) > 0) == bool(resource)


@pytest.mark.parametrize("many", [False, True])
def test_a_request_needs_its_whole_cost(row, many):
    cost, app = row.many_cost if many else row.cost, row.container(many=many)
    short, enough = (Bench(row.node(), hard=row.hard(limit)) for limit in (cost - 1, cost))
    assert short.best_node(app) is None
    assert QUOTA in short.run(app).refusal
    assert not short.accounts.claims
    assert enough.best_node(app) == "n1"
    assert enough.run(app).claim.quota[row.quota] == cost * row.unit


def test_an_init_only_pod_takes_its_vendors_lock(row):
    pod = msgspec.convert(pod_json(plain(), inits=[row.container("init")]), Pod)
    assert required_locks(EVERY_VENDOR, EVERY_VENDOR.asks(pod)) == ((row.lock,) if row.lock else ())


def test_the_lists_have_a_segment_for_every_container(row):
    written = run(Bench(row.node()), row, ("-d", "d-")).written
    segments = written[row.allocated].split(";")
    assert [segment.count(":") for segment in segments] == [0, 1, 1, 0, 0]
    assert segments[1].partition(",")[0] in [row.card("n1", index) for index in range(MANY)]
    to_allocate = {key: text for key, text in written.items() if key.endswith("-to-allocate")}
    assert to_allocate == ({row.to_allocate: written[row.allocated]} if row.to_allocate else {})


def test_admission_removes_everything_that_a_binding_wrote(row):
    bench = Bench(row.node())
    written = bench.run(row.container()).written
    assert (
        not written.keys()
        & bench.new_pod(row.container(), annotations=written)["metadata"]["annotations"].keys()
    )


def test_a_restart_rebuilds_the_same_claims(row):
    for old_form in {False, row.old_form}:
        for shape in SHAPES:
            bench = Bench(row.node(cards=8, old_form=old_form))
            first, second = (run(bench, row, shape) for _ in range(2))
            bench.finish_inits(first)
            fresh = bench.restarted()
            assert (fresh.accounts.claims, fresh.complaints, bench.complaints) == (
                bench.accounts.claims,
                [],
                [],
            ), shape
            unpadded = "".join(f"{part};" for part in second.written[row.allocated].split(";") if part)
            fresh = bench.restarted(annotated(second.pod, {row.allocated: unpadded}))
            assert (list(fresh.accounts.claims.values()), fresh.complaints) == ([second.claim], []), shape


def test_finished_init_containers_are_no_longer_charged_unless_the_node_keeps_their_cards(row):
    bench = Bench(row.node())
    bench.finish_inits(bench.run(row.container(), inits=[row.container("init", many=True)]))
    # The node keeps these until the pod ends: parts of a card, and whatever its kubelet counts as devices.
    kept = row.quota == row.count or row.name == "mig" or row.quota in row.each
    assert bench.accounts.used["ml"][row.quota] == (row.many_cost if kept else row.cost) * row.unit


@pytest.mark.parametrize("shape", [("", "m"), ("s", "d")])
def test_a_cut_or_missing_list_never_undercounts(row, shape):
    bench = Bench(row.node(cards=12))
    placed = run(bench, row, shape)
    text = placed.written[row.allocated].rstrip(";")
    for cut in [None, *(text[:length] for length in range(0, len(text), 5)), text[:-1], text[:-2]]:
        fresh = bench.restarted(annotated(placed.pod, {row.allocated: cut}))
        (claim,) = fresh.accounts.claims.values()
        assert any(row.allocated in complaint for complaint in fresh.complaints), cut
        assert all(claim.quota[name] >= amount for name, amount in placed.claim.quota.items()), cut
        for card, load in placed.claim.cards.items():
            held = claim.cards.get(card, NO_LOAD)
            if row.name == "mig":
                only = {"nvidia.com/use-gpuuuid": card}
                assert "CardMigTopologyInfeasible" in fresh.run(row.container(), annotations=only).refusal
            else:
                assert held | Load(load.slots, load.memory, load.cores) == held, cut


def test_a_node_whose_plugin_is_gone_takes_no_pod(row):
    node = row.node()
    node["status"]["allocatable"] |= dict.fromkeys(row.each, "0")
    assert Bench(node).run(row.container()).outcome == "CardNotHealth on 4 of 4 cards"


def test_a_cordoned_card_is_passed_over(row):
    cordon = ",".join(row.card("n1", index) for index in (0, 2, 3))
    assert Bench(annotated(row.node(), {"hami.io/device-cordon": cordon})).run(row.container()).outcome == [1]


@pytest.mark.parametrize(
    ("names", "locks"),
    [
        (("nvidia", "hygon"), {LOCK, "tonnage.io/vendors.lock"}),
        (("nvidia", "cambricon"), {LOCK, MLU_LOCK}),
        (("nvidia", "metax"), {LOCK}),
    ],
)
def test_a_pod_of_two_vendors_takes_each_lock_once(names, locks):
    pod = msgspec.convert(pod_json(*(ROWS[name].container(name) for name in names)), Pod)
    assert sorted(required_locks(EVERY_VENDOR, EVERY_VENDOR.asks(pod))) == sorted(locks)
