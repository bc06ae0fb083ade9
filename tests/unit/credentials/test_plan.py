"""The credentials through their whole lives, on a clock that the test moves."""

import random
import ssl
import time
from contextlib import suppress

import pytest
from msgspec.structs import replace

from tonnage_credentials.core import pem
from tonnage_credentials.core.model import (
    AUTHORITY,
    NATS_PASSWORDS,
    OVERLAP_SECONDS,
    Nats,
    Secret,
    Spec,
    State,
    Webhook,
)
from tonnage_credentials.core.plan import plan
from tonnage_credentials.generator import RandomGenerator

DAY = 24 * 3600
START = 1_800_000_000
SERVERS = {name: (f"tonnage-{name}.ns.svc", "localhost") for name in ("admission", "refit", "view", "nats")}
USERS = "accounting", "scheduler", "reader", "operator", "route"
SPEC = Spec("ns", 3, SERVERS, Nats("tls://nats:4222", USERS, pods="a=b", routes=("nats-0:6222",)))
EXTERNAL = Nats("tls://theirs:4222", USERS[:-1], ca="their CA\n")
REGISTERED = State(mutating={"m": Webhook(path="/webhook")}, validating={"v": Webhook()}, view_bundle="")
ADMISSION_TOKEN = "tonnage-admission-token"


def settled(state, now, spec=SPEC):
    """After the passes that its own writes set off."""
    for _ in range(5):
        if (following := plan(spec, state, now, RandomGenerator())) == state:
            return state
        state = following
    raise AssertionError("it keeps changing")


def data(state):
    return {name: secret.data for name, secret in state.secrets.items()}


def without(state, *names):
    return replace(state, secrets={name: each for name, each in state.secrets.items() if name not in names})


def edited(state, name, changes):
    old = state.secret(name)
    return replace(state, secrets=state.secrets | {name: replace(old, data=old.data | changes)})


def refusals(clients, servers, now):
    """What would fail if the clients had the one state and the servers the other."""
    bundles = {
        "admission": [entry.ca_bundle for entry in (clients.mutating | clients.validating).values()],
        "view": [clients.view_bundle],
        "refit": [clients.trust["refit.crt"]],
        "nats": [clients.trust["nats.crt"]]
        + [clients.secret(f"tonnage-nats-{name}").data["ca.crt"] for name in ("tls", "reader")],
    }
    found = []
    for server, texts in bundles.items():
        [served] = pem.certificates(servers.secret(f"tonnage-{server}-tls").data["tls.crt"])
        for text in texts:
            issuers = [ca for ca in pem.certificates(text) if pem.is_signed_by(served, ca)]
            if not any(now < min(pem.expiry(ca), pem.expiry(served)) for ca in issuers):
                found.append(server)
    for user in ("accounting", "scheduler"):
        own = clients.secret(f"tonnage-nats-{user}").data
        if servers.secret(NATS_PASSWORDS).data[user] not in (own["password"], own.get("password.previous")):
            found.append(user)
    token = clients.validating["v"].path.removeprefix("/validate/")
    return found + ["token"] * (token not in servers.secret(ADMISSION_TOKEN).data.values())


def live(state, times, spec=SPEC):
    """Passes at those times. Any two pods may be up to two minutes apart, and must get on all the same."""
    history = [(times[0], state)]
    for now in times:
        state = settled(state, now, spec)
        history = [(until, old) for until, old in history[:-1] if until > now - 120] + [(now, history[-1][1])]
        history.append((now, state))
        for _, old in history:
            assert refusals(old, state, now) == refusals(state, old, now) == []
    return state


def minutes(start, count):
    return range(start, start + 60 * count, 60)


@pytest.fixture(scope="module")
def fresh():
    return settled(REGISTERED, START)


def test_everything_is_made_and_then_left_alone_until_it_is_due(fresh):
    passwords = [each["password"] for each in data(fresh).values() if "password" in each]

    assert sorted(fresh.secrets) == sorted(SPEC.secrets)
    assert refusals(fresh, fresh, START) == []
    assert len(set(passwords)) == len(USERS)
    assert fresh.mutating["m"].path == "/webhook"
    assert settled(fresh, START + DAY) == fresh
    for name in (AUTHORITY, "tonnage-nats-tls"):
        assert pem.expiry(pem.certificates(fresh.secret(name).data["tls.crt"])[0]) == START + 3 * DAY


def test_all_that_only_tonnage_holds_is_renewed_and_no_party_is_ever_refused(fresh):
    due = START + 2 * DAY
    renewed = live(fresh, [*minutes(due - 1500, 45)])

    same = {name for name, each in data(renewed).items() if each == data(fresh)[name]}
    assert same == {"tonnage-metrics-token", "tonnage-nats-route"}
    assert data(renewed)["tonnage-nats-reader"]["password"] == data(fresh)["tonnage-nats-reader"]["password"]
    # The old CA and the old values no longer open anything.
    assert renewed.trust["nats.crt"] == renewed.mutating["m"].ca_bundle == data(renewed)[AUTHORITY]["tls.crt"]
    assert [key for each in data(renewed).values() for key in each if key.endswith(".previous")] == []
    assert set(refusals(fresh, renewed, due)) == {*SERVERS, "accounting", "scheduler", "token"}


@pytest.mark.parametrize("seed", range(3))
def test_outages_of_the_renewer_delay_a_renewal_but_skip_no_step(fresh, seed):
    choose, times = random.Random(seed), [START]
    while times[-1] < START + 7 * DAY:
        times.append(times[-1] + choose.choice([60, 60, OVERLAP_SECONDS, 3600, 5 * 3600]))

    assert data(live(fresh, times))[AUTHORITY] != data(fresh)[AUTHORITY]


@pytest.mark.parametrize(
    "name", [AUTHORITY, "tonnage-admission-tls", "tonnage-nats-accounting", ADMISSION_TOKEN, NATS_PASSWORDS]
)
def test_a_deleted_secret_is_made_again_and_no_party_is_refused(fresh, name):
    now = START + 3600
    first = settled(without(fresh, name), now)
    assert refusals(fresh, first, now) == refusals(first, fresh, now) == []

    last = live(first, minutes(now, 15))

    # That one holds only copies.
    assert (data(last)[name] == data(fresh)[name]) == (name == NATS_PASSWORDS)
    assert data(last)[name].keys() == data(fresh)[name].keys()


def test_a_persons_deleted_password_stops_working_at_once(fresh):
    state = data(settled(without(fresh, "tonnage-nats-reader"), START + 60))

    assert state[NATS_PASSWORDS]["reader"] == state["tonnage-nats-reader"]["password"]
    assert data(fresh)["tonnage-nats-reader"]["password"] not in str(state)


def test_with_every_secret_deleted_the_api_server_still_trusts_the_running_pods(fresh):
    state = settled(without(fresh, *fresh.secrets), START + 3600)

    assert "admission" not in refusals(state, fresh, START + 3600)
    assert refusals(state, state, START + 3600) == []


def test_servers_keep_their_certificates_while_one_client_cannot_be_told_of_the_new_ca(fresh):
    state = without(fresh, AUTHORITY)
    for now in minutes(START + 3600, 30):
        state = replace(plan(SPEC, state, now, RandomGenerator()), mutating=fresh.mutating)

    assert data(state)["tonnage-admission-tls"]["tls.crt"] == data(fresh)["tonnage-admission-tls"]["tls.crt"]


def test_expired_certificates_are_replaced_at_once(fresh):
    state = settled(fresh, START + 30 * DAY)

    assert refusals(state, state, START + 30 * DAY) == []


@pytest.mark.parametrize("name", [AUTHORITY, "tonnage-refit-tls"])
@pytest.mark.parametrize("key", ["tls.crt", "tls.key"])
@pytest.mark.parametrize("damage", ["empty", "nonsense", "cut short", "another's"])
def test_a_damaged_pair_is_replaced(fresh, name, key, damage):
    text = {
        "empty": "",
        "nonsense": "\ufffd",
        "cut short": data(fresh)[name][key][:150],
        "another's": data(fresh)["tonnage-nats-tls"][key],
    }[damage]

    state = live(settled(edited(fresh, name, {key: text}), START + 60), minutes(START + 60, 12))

    assert data(state)[name]["tls.key"] not in (text, data(fresh)[name]["tls.key"])


def test_a_certificate_from_another_issuer_is_served_until_ours_is_trusted(fresh):
    """As when cert-manager is turned off."""
    other = settled(REGISTERED, START)
    state = edited(fresh, "tonnage-admission-tls", data(other)["tonnage-admission-tls"])
    state = replace(state, mutating=other.mutating)
    state = replace(
        state, validating={"v": replace(fresh.validating["v"], ca_bundle=other.trust["nats.crt"])}
    )

    state = live(state, minutes(START + 3600, 15))

    assert state.mutating == fresh.mutating


def test_a_ca_that_is_added_to_the_config_map_spreads_nowhere(fresh):
    foreign = RandomGenerator().authority(START, START + DAY).certificate
    state = replace(fresh, trust=fresh.trust | {"nats.crt": fresh.trust["nats.crt"] + foreign})

    assert settled(state, START + 1).mutating == fresh.mutating
    assert settled(state, START + OVERLAP_SECONDS) == fresh


def test_stored_text_is_kept_byte_for_byte_whatever_its_line_ends(fresh):
    def crlf(text):
        return text.strip().replace("\n", "\r\n") + "\r\n"

    state = fresh
    for name, keys in {
        AUTHORITY: ["tls.crt", "tls.key"],
        "tonnage-nats-reader": ["ca.crt", "password"],
    }.items():
        state = edited(state, name, {key: crlf(data(fresh)[name][key]) for key in keys})
    # As the released chart left them: without a record of their age.
    state = replace(state, secrets={name: Secret(each) for name, each in data(state).items()})

    assert data(settled(state, START + DAY)) == data(state)


def test_a_given_token_is_never_renewed_and_a_change_of_it_overlaps(fresh):
    spec = replace(SPEC, tokens={"admission": "a" * 32, "metrics": "m" * 32})

    state = live(fresh, [*minutes(START + 60, 12), *minutes(START + 2 * DAY + 3600, 15)], spec)

    assert state.validating["v"].path == f"/validate/{'a' * 32}"
    assert data(state)[ADMISSION_TOKEN] == {"token": "a" * 32}
    assert data(state)["tonnage-metrics-token"] == {"token": "m" * 32}


def test_an_external_servers_passwords_are_never_renewed_and_cert_managers_bundle_is_left_alone():
    spec = replace(SPEC, servers={}, nats=EXTERNAL)
    registered = replace(REGISTERED, validating={"v": Webhook("theirs")})
    first = settled(registered, START, spec)

    later = settled(first, START + 100 * DAY, spec)

    assert sorted(later.secrets) == sorted(spec.secrets)
    assert {name for name in later.secrets if data(later)[name] != data(first)[name]} == {ADMISSION_TOKEN}
    assert (later.trust, later.validating["v"].ca_bundle) == ({"nats.crt": "their CA\n"}, "theirs")


def test_a_move_to_an_external_server_changes_the_address_and_keeps_the_password(fresh):
    spec = replace(SPEC, servers={"admission": SERVERS["admission"]}, nats=EXTERNAL)

    assert data(settled(fresh, START + 60, spec))["tonnage-nats-reader"] == {
        "user": "reader",
        "password": data(fresh)["tonnage-nats-reader"]["password"],
        "url": EXTERNAL.url,
        "ca.crt": EXTERNAL.ca,
    }


def test_openssl_at_its_strictest_accepts_a_certificate_among_two_cas(tmp_path):
    generator, now = RandomGenerator(), int(time.time())
    old, new = (generator.authority(now, now + 10**12) for _ in range(2))
    pair = generator.certificate(new, SERVERS["nats"], now, now + DAY)
    (tmp_path / "pair").write_text(pair.certificate + pair.key)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "pair")
    client = ssl.create_default_context(cadata=old.certificate + new.certificate)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname="tonnage-nats.ns.svc"), server.wrap_bio(up, down, True)

    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()

    assert ends[0].getpeercert()["subject"] == ((("commonName", "tonnage-nats"),),)
