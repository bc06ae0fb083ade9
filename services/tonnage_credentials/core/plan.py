"""Works out the credentials that the cluster should have, from those that it has."""

from msgspec.structs import replace

from tonnage_credentials.core import nats_config
from tonnage_credentials.core.certificates import Authority
from tonnage_credentials.core.model import (
    AUTHORITY,
    HUMAN_USERS,
    NATS_PASSWORDS,
    Generator,
    Secret,
    Spec,
    State,
    Webhook,
    certificate_secret,
    token_secret,
    user_secret,
)
from tonnage_credentials.core.passwords import renew

_VALIDATE = "/validate/"
# The servers that pods call, and which therefore have a key in the ConfigMap of CAs.
_CALLED_BY_PODS = ("nats", "refit")


def plan(spec: Spec, current: State, now: int, generator: Generator) -> State:
    """Return the credentials' next state, which equals `current` if nothing is missing, wrong or due."""
    state = _with_tokens(spec, current, now, generator)
    state = _with_passwords(spec, state, now, generator)
    if spec.servers:
        state = _with_certificates(spec, state, now, generator)
    if spec.nats.ca:
        state = replace(state, trust=state.trust | {"nats.crt": spec.nats.ca})
    return state


def _with_tokens(spec: Spec, state: State, now: int, generator: Generator) -> State:
    paths = (entry.path for entry in state.validating.values() if entry.path.startswith(_VALIDATE))
    admission, in_path = renew(
        state.secret(token_secret("admission")),
        "token",
        now,
        generator,
        copy=next(paths, "").removeprefix(_VALIDATE),
        given=spec.tokens.get("admission", ""),
        lifetime=spec.lifetime,
    )
    # The metrics token has no lifetime, because scrapers hold copies that we cannot change.
    metrics, _ = renew(
        state.secret(token_secret("metrics")), "token", now, generator, given=spec.tokens.get("metrics", "")
    )
    return replace(
        state,
        secrets=state.secrets | {token_secret("admission"): admission, token_secret("metrics"): metrics},
        validating={name: replace(old, path=_VALIDATE + in_path) for name, old in state.validating.items()},
    )


def _with_passwords(spec: Spec, state: State, now: int, generator: Generator) -> State:
    secrets, accepted = dict(state.secrets), {}
    for user in spec.nats.users:
        stored = state.secret(user_secret(user))
        # Only the services can try two passwords, and only the bundled servers can be told of a new one.
        # Any other password is replaced when its Secret is deleted, and then at once.
        if spec.bundles_nats and user not in (*HUMAN_USERS, nats_config.ROUTE_USER):
            copy = state.secret(NATS_PASSWORDS).data.get(user, "")
            secret, accepted[user] = renew(
                stored, "password", now, generator, copy=copy, lifetime=spec.lifetime
            )
        else:
            secret, accepted[user] = renew(stored, "password", now, generator)
        data = _with_address(spec, secret.data) if user in HUMAN_USERS else secret.data
        secrets[user_secret(user)] = replace(secret, data=data | {"user": user})
    if spec.bundles_nats:
        secrets[NATS_PASSWORDS] = Secret(accepted | nats_config.files(accepted, spec.nats.routes))
    return replace(state, secrets=secrets)


def _with_address(spec: Spec, data: dict[str, str]) -> dict[str, str]:
    """Return a Secret's data with NATS's address added. `_with_certificates` adds the bundled servers' CA."""
    ca = data.get("ca.crt", "") if spec.bundles_nats else spec.nats.ca
    address = {"url": spec.nats.url, "pods": spec.nats.pods, "ca.crt": ca}
    return {key: value for key, value in (data | address).items() if value}


def _with_certificates(spec: Spec, state: State, now: int, generator: Generator) -> State:
    servers = {certificate_secret(server): hosts for server, hosts in spec.servers.items()}
    people = [user_secret(user) for user in HUMAN_USERS] if spec.bundles_nats else []
    trust_keys = [f"{server}.crt" for server in _CALLED_BY_PODS if server in spec.servers]
    # Otherwise cert-manager fills in the webhooks' bundles.
    fills_webhooks = "admission" in spec.servers

    bundles = [state.secret(name).data.get("ca.crt", "") for name in (*servers, *people)]
    bundles += [state.trust.get(key, "") for key in trust_keys]
    if fills_webhooks:
        bundles += [entry.ca_bundle for entry in (*state.mutating.values(), *state.validating.values())]
    if state.view_bundle is not None:
        bundles.append(state.view_bundle)
    stored = [state.secret(name) for name in servers]
    authority = Authority(spec, state.secret(AUTHORITY), stored, bundles, now, generator)

    secrets = state.secrets | {AUTHORITY: authority.secret}
    for name, hosts in servers.items():
        secrets[name] = authority.server(state.secret(name), hosts)
    for name in people:
        data = state.secret(name).data
        secrets[name] = replace(
            secrets[name], data=data | {"ca.crt": authority.bundle(data.get("ca.crt", ""))}
        )

    def filled(entries: dict[str, Webhook]) -> dict[str, Webhook]:
        if not fills_webhooks:
            return entries
        return {
            name: replace(old, ca_bundle=authority.bundle(old.ca_bundle)) for name, old in entries.items()
        }

    trust = state.trust | {key: authority.bundle(state.trust.get(key, "")) for key in trust_keys}
    view_bundle = None if state.view_bundle is None else authority.bundle(state.view_bundle)
    return State(secrets, trust, filled(state.mutating), filled(state.validating), view_bundle)
