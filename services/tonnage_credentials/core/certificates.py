"""The CA, the servers' certificates, and which CAs their clients trust.

A CA is replaced in three steps, each an overlap after the last was seen to be complete, so that no client
ever meets a certificate that it does not trust:

1. The new CA is added to every client's bundle.
2. The servers get certificates from it.
3. The old CA is removed from the bundles.
"""

from collections.abc import Sequence

from tonnage_credentials.core import pem
from tonnage_credentials.core.model import OVERLAP_SECONDS, Generator, KeyPair, Progress, Secret, Spec


class Authority:
    """The CA as of `now`: the stored one, or a new one if that is missing, unusable or due for renewal."""

    def __init__(
        self,
        spec: Spec,
        stored: Secret,
        servers: Sequence[Secret],
        bundles: Sequence[str],
        now: int,
        generator: Generator,
    ) -> None:
        """Choose the CA, and work out how far its rollout has come.

        `servers` are the servers' Secrets and `bundles` what each client trusts, both as they are now.
        """
        self._spec, self._now, self._generator = spec, now, generator
        self._pair, before = _pair(stored), stored.progress
        certificate = pem.usable(self._pair, now)
        if certificate is None or not pem.is_authority(certificate) or pem.is_due(certificate, now):
            self._pair = generator.authority(now, now + spec.lifetime)
        self._certificate = pem.certificates(self._pair.certificate)[0]
        # Only Secrets can add a CA to other bundles: more people may write a ConfigMap.
        self._earlier = [ca for server in servers for ca in pem.certificates(server.data.get("ca.crt", ""))]

        trusted = all(self._certificate in pem.certificates(bundle) for bundle in bundles)
        served = all(self._has_signed(server) for server in servers)
        self._progress = Progress(
            trusted_at=(before.trusted_at or now) if trusted else None,
            served_at=(before.served_at or now) if served else None,
        )
        self.secret = Secret(stored.data | _data(self._pair), self._progress)

    def bundle(self, text: str) -> str:
        """Return the CA bundle that a client should have, given the bundle `text` that it has.

        The text is kept unchanged if it already holds the right certificates.
        """
        present = pem.certificates(text)
        others = [] if self._has_overlapped(self._progress.served_at) else [*present, *self._earlier]
        wanted = dict.fromkeys([self._certificate, *(ca for ca in others if self._now < pem.expiry(ca))])
        return text if set(present) == set(wanted) else "".join(map(pem.text_of, wanted))

    def server(self, stored: Secret, hosts: tuple[str, ...]) -> Secret:
        """Return what a server's Secret should hold, with a new certificate if one is needed."""
        data = stored.data | {"ca.crt": self.bundle(stored.data.get("ca.crt", ""))}
        if self._needs_certificate(stored, hosts):
            expires = min(self._now + self._spec.lifetime, pem.expiry(self._certificate))
            data |= _data(self._generator.certificate(self._pair, hosts, self._now, expires))
        return Secret(data)

    def _needs_certificate(self, server: Secret, hosts: tuple[str, ...]) -> bool:
        if (current := pem.usable(_pair(server), self._now)) is None:
            return True
        if not pem.is_signed_by(current, self._certificate):
            return self._has_overlapped(self._progress.trusted_at)
        return pem.is_due(current, self._now) or not pem.hosts(current) >= set(hosts)

    def _has_signed(self, server: Secret) -> bool:
        current = pem.usable(_pair(server), self._now)
        return current is not None and pem.is_signed_by(current, self._certificate)

    def _has_overlapped(self, since: int | None) -> bool:
        return since is not None and self._now >= since + OVERLAP_SECONDS


def _pair(secret: Secret) -> KeyPair:
    return KeyPair(secret.data.get("tls.crt", ""), secret.data.get("tls.key", ""))


def _data(pair: KeyPair) -> dict[str, str]:
    return {"tls.crt": pair.certificate, "tls.key": pair.key}
