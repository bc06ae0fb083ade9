"""A gang's reservation, its release, the guards on its first Binding, and its seats after a takeover."""

import pytest
from msgspec.structs import replace

from tests.builders import ALLOCATED, MEMORY, VENDORS, card, demand, gpu, node, pod, quota
from tests.support.ledger_driver import rehearsal, takeover
from tonnage.accounts.changes import HostChange
from tonnage.api.accounting import Earmark, ReleaseGang, Reserve, ReserveGang
from tonnage.ledger.observations import Gone, PodInDoubt, RestoreHolds, TakeoverPage
from tonnage.model import keys
from tonnage.model.errors import Invalid
from tonnage.model.gang import Gang, read_gang
from tonnage.model.host import HostResources
from tonnage.model.objects import Metadata

WHOLE = 16000


def member_pod(name, size=2, annotations=None, **fields):
    annotations = {keys.GANG_SIZE: str(size)} | (annotations or {})
    return pod(gpu(WHOLE), name=name, labels={keys.POD_GROUP: "g"}, annotations=annotations, **fields)


def bound(name, on="GPU-a", **fields):
    return member_pod(
        name, annotations={ALLOCATED: f"{on},NVIDIA,{WHOLE},0:;"}, node="n1", **{"version": 2} | fields
    )


def member(uid, on="n1", size=2, attempt="one", **more):
    return Reserve(uid, "ml", uid, on, replace(demand(gpu(WHOLE)), gang=Gang("g", size), **more), 30, attempt)


def gang(attempt="one", **seats):
    return ReserveGang(tuple(member(uid, on, len(seats), attempt) for uid, on in seats.items()))


@pytest.fixture
def held(ledger):
    assert ledger.apply(gang(a="n1", b="n2")).refused is None
    return ledger


def test_a_rehearsal_holds_nothing_and_is_taken_where_nothing_has_changed(ledger, monkeypatch):
    request = gang(a="n1", b="n1", c="n2")
    rehearsed = rehearsal(ledger, request)
    assert (list(rehearsed), ledger.claims) == (["a", "b", "c"], {})

    monkeypatch.setattr("tonnage.ledger.checks.fit_on", None)
    assert ledger.ledger.apply(request, 0, rehearsed).reply.refused is None
    assert ledger.memory == {"GPU-a": WHOLE, "GPU-b": WHOLE, "GPU-c": WHOLE}


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda ledger: ledger.reserve("rival", 1, on="n2"),
        lambda ledger: ledger.see(quota(gpu=1)),
        lambda ledger: ledger.see(node(card("GPU-c", health=False), name="n2")),
    ],
    ids=["card taken", "quota lowered", "card failed"],
)
def test_a_rehearsal_that_is_out_of_date_grants_nothing(ledger, meanwhile):
    request = gang(a="n1", b="n2")
    rehearsed = rehearsal(ledger, request)
    meanwhile(ledger)
    before = ledger.state

    assert ledger.ledger.apply(request, 0, rehearsed).reply.refused == "no-fit"
    assert ledger.state == before


def test_every_member_is_charged(ledger):
    assert ledger.apply(gang(a="n1", b="n1", c="n2")).refused is None

    assert ledger.memory == {"GPU-a": WHOLE, "GPU-b": WHOLE, "GPU-c": WHOLE}
    assert ledger.accounts.used["ml"][MEMORY] == 3 * WHOLE


def test_a_repeat_changes_nothing_but_the_deadline(held):
    held.wait(20)
    assert held.apply(gang(a="n1", b="n2")).refused is None
    assert (held.last.changes, held.events) == ([], [])

    held.wait(20)
    assert len(held.claims) == 2
    held.wait(10)
    assert held.claims == {}


@pytest.mark.parametrize(
    ("first", "request_", "refused"),
    [
        (None, gang("two", a="n2", b="n2"), "no-fit"),
        (None, gang("two", a="n1", b="nowhere"), "no-fit"),
        (quota(gpumem=2 * WHOLE), gang("two", a="n1", b="n1", c="n2"), "no-fit"),
        (Gone(member_pod("c")), gang("two", a="n1", c="n1"), "gone"),
        (ReleaseGang("ml", "g", "two"), gang("two", a="n1", b="n1"), "cancelled"),
    ],
    ids=["cards", "node", "quota", "deleted member", "release came first"],
)
def test_one_member_refused_leaves_the_accounts_as_they_were(held, first, request_, refused):
    if isinstance(first, Gone | ReleaseGang):
        held.apply(first)
    elif first:
        held.see(first)
    before = held.state

    assert held.apply(request_).refused == refused
    assert (held.state, held.last.changes) == (before, [])


@pytest.mark.parametrize(("cpu", "refused"), [(1999, "no-fit"), (2000, None)])
def test_the_members_share_their_nodes_cpu(ledger, cpu, refused):
    ledger.accounts.apply(HostChange("n1", HostResources(cpu, 0)))

    reply = ledger.apply(ReserveGang(tuple(member(uid, host=HostResources(1000, 0)) for uid in "ab")))

    assert (reply.refused, len(ledger.claims)) == (refused, 0 if refused else 2)


def test_another_attempt_does_not_shorten_the_holds(held):
    brief = tuple(replace(each, hold_seconds=5) for each in gang("two", a="n1", b="n2").members)
    assert held.apply(ReserveGang(brief)).refused is None

    held.wait(29)

    assert len(held.claims) == 2


def test_a_new_reservation_replaces_the_gangs_holds(held):
    assert held.apply(gang("two", c="n2", b="n1")).refused is None

    assert held.claims == {"b": ("held", "n1"), "c": ("held", "n2")}


@pytest.mark.parametrize(
    "members",
    [
        (member("a"),),
        (member("a"), member("a")),
        (member("a"), member("b"), member("b")),
        (member("a"), member("b", size=3)),
        (member("a"), replace(member("b"), namespace="other")),
        (Reserve("a", "ml", "a", "n1", demand(gpu(1))),),
    ],
)
def test_a_request_must_list_one_whole_gang(members):
    with pytest.raises(Invalid):
        ReserveGang(members)


@pytest.mark.parametrize(
    ("release", "left"),
    [(("ml", "g", "one"), 0), (("ml", "g", "older"), 2), (("other", "g", "one"), 2), (("ml", "h", "one"), 2)],
)
def test_a_release_undoes_only_its_own_attempt(held, release, left):
    held.apply(ReleaseGang(*release))
    assert len(held.claims) == left

    held.apply(ReleaseGang(*release))
    assert held.last.changes == []


def test_once_a_binding_is_allowed_the_rest_keep_their_holds(held):
    assert held.commit("a").refused is None
    before = held.state

    held.apply(ReleaseGang("ml", "g", "one"))
    held.release("b", "n2")

    assert held.state == before


def test_a_member_whose_binding_did_not_land_keeps_its_place_once_another_is_bound(held):
    held.see(bound("a"))
    held.commit("b", "n2")
    held.wait(11)

    held.see(member_pod("b", version=2))

    assert held.claims["b"] == ("held", "n2")


@pytest.mark.parametrize("loss", ["released", "card failed", "deleted"])
def test_no_member_is_bound_first_unless_all_still_hold_their_cards(held, loss):
    if loss == "released":
        held.release("b", "n2")
    elif loss == "deleted":
        held.apply(Gone(member_pod("b")))
    else:
        held.see(node(card("GPU-c", health=False), name="n2"))
    before = held.state

    assert (held.commit("a").refused, held.state) == ("incomplete", before)


def test_a_member_reserves_alone_only_where_it_is_seated_or_once_its_gang_runs(held):
    assert held.apply(member("a")).refused is None
    assert held.apply(member("b", "n1")).refused == "incomplete"
    assert held.apply(member("c")).refused == "incomplete"

    held.see(bound("a"))
    assert held.apply(member("c")).refused is None
    assert held.commit("c").refused is None


def test_a_member_that_is_being_deleted_does_not_let_the_next_run_start_alone(ledger):
    ledger.see(bound("old", deletionTimestamp="2025-01-01T00:00:00Z"))

    assert ledger.apply(member("new")).refused == "incomplete"


def test_after_a_takeover_a_gang_that_has_begun_gets_its_seats_back():
    seated = member_pod("b", annotations={keys.GANG_SEAT: "n1,0:GPU-a"})
    ledger = takeover(seated, bound("a", "GPU-b"))
    assert (ledger.claims["b"], list(ledger.accounts.claims["b"].cards)) == (("held", "n1"), ["GPU-a"])

    ledger.wait(59)
    ledger.apply(RestoreHolds(60, 30))
    assert (ledger.last.changes, "b" in ledger.claims) == ([], True)
    ledger.wait(1)
    assert "b" not in ledger.claims


def test_a_seat_is_the_very_card_that_it_was():
    cards = [f"GPU-{name}" for name in "ab"]
    other = member_pod("a", annotations={ALLOCATED: f"GPU-c,NVIDIA,{WHOLE},0:;"}, node="n2")

    ledgers = [takeover(other, member_pod("b", annotations={keys.GANG_SEAT: f"n1,0:{id_}"})) for id_ in cards]

    assert [id_ for ledger in ledgers for id_ in ledger.accounts.claims["b"].cards] == cards


def test_a_gang_that_has_not_begun_gets_no_seats_back():
    seats = {"a": "n1,0:GPU-a", "b": "n1,0:GPU-b"}

    assert (
        takeover(*(member_pod(uid, annotations={keys.GANG_SEAT: at}) for uid, at in seats.items())).claims
        == {}
    )


@pytest.mark.parametrize(
    "annotations",
    [{keys.GANG_SEAT: seat} for seat in ("", ",", "n1", "n1,0:GPU-a", "n1,0:GPU-c", "nowhere,0:GPU-b")]
    + [{keys.GANG_SEAT: "n1,0:GPU-b", keys.GANG_SIZE: "many"}],
)
def test_an_edited_seat_takes_nothing(annotations):
    assert list(takeover(bound("a"), member_pod("b", annotations=annotations)).claims) == ["a"]


def marked(name="g", **annotations):
    names = {"size": keys.GANG_SIZE, "required": keys.REQUIRED_TOPOLOGY, "preferred": keys.PREFERRED_TOPOLOGY}
    labels = {} if name is None else {keys.POD_GROUP: name}
    return Metadata("p", labels=labels, annotations={names[key]: value for key, value in annotations.items()})


def test_a_gang_is_read_from_its_label_and_annotations():
    assert read_gang(marked()) is None
    assert read_gang(marked(size=" 512 ", required="a.b/C_d", preferred="rack")) == Gang(
        "g", 512, "a.b/C_d", "rack"
    )
    assert VENDORS.demand(member_pod("a"), demand(gpu(1)).policy).gang == Gang("g", 2)


@pytest.mark.parametrize("size", ["", "0", "4097", "-1", "+2", "2.0", "1e1", "two", "\u0662", "9" * 5000])
def test_a_bad_size_is_named(size):
    with pytest.raises(Invalid, match="gang-size must be a whole number from 1 to 4096") as raised:
        read_gang(marked(size=size))
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize("which", ["required", "preferred"])
@pytest.mark.parametrize(
    "key",
    ["", "a b", "a=b", "/a", "a/", "a/b/c", "A.b/c", "a..b/c", "-a", "a" * 64, "a" * 254 + "/b", "a\nb"],
)
def test_a_bad_label_key_is_named(which, key):
    with pytest.raises(Invalid, match=f"{which}-topology must be the key of a node label"):
        read_gang(marked(size="2", **{which: key}))


@pytest.mark.parametrize("meta", [marked(None, size="2"), marked("", size="2"), marked("g" * 64, size="2")])
def test_a_size_needs_a_name(meta):
    with pytest.raises(Invalid, match="needs the label"):
        read_gang(meta)


def test_it_rolls_forward_though_its_first_member_has_finished(ledger):
    ledger.apply(gang(a="n1", b="n2"))
    ledger.commit("a")
    ledger.see(bound("a"), bound("a", version=3, status={"phase": "Succeeded"}))

    assert ledger.commit("b", "n2").refused is None


def test_a_member_in_doubt_gets_its_seat_back_once_it_is_settled(ledger):
    seat = {keys.GANG_SEAT: "n2,0:GPU-c"}
    ledger.apply(TakeoverPage([bound("a"), member_pod("b", annotations=seat)]))
    ledger.apply(PodInDoubt("b", "n2"))
    ledger.apply(RestoreHolds(60, 30))

    ledger.see(member_pod("b", annotations=seat, version=2))

    assert ledger.claims["b"] == ("held", "n2")


def test_the_writer_lets_no_member_leave_the_domain_in_which_its_gang_began(ledger):
    for name, id_, rack in (("n1", "GPU-a", "east"), ("n2", "GPU-c", "west")):
        made = node(card(id_), name=name)
        ledger.see(replace(made, metadata=replace(made.metadata, labels={"rack": rack})))
    wanted = replace(demand(gpu(1000)), gang=Gang("g", 2, required="rack"))
    split = ReserveGang((Reserve("a", "ml", "a", "n1", wanted), Reserve("b", "ml", "b", "n2", wanted)))
    others = ReserveGang(tuple(Reserve(uid, "ml", uid, "n2", wanted) for uid in "cd"))
    ledger.apply(split)
    assert ledger.commit("a").refused is None
    ledger.see(member_pod("c"))

    requests = others.members[0], others, Earmark(others.members[0], ())
    replies = ledger.commit("b", "n2"), *map(ledger.apply, requests)

    assert [reply.message for reply in replies] == ["its gang has begun in another domain"] * 4
