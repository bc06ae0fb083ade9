"""A server certificate that is picked up again when its files change."""

import asyncio
import ssl
from pathlib import Path

import structlog

from tonnage.runtime.errors import SettingsError

log = structlog.get_logger()

_POLL_SECONDS = 1.0


class Certificate:
    """A server's TLS context, loaded from the `certFile` and `keyFile` of a section of the settings."""

    def __init__(self, cert_file: str, key_file: str, section: str) -> None:
        self._files = Path(cert_file), Path(key_file)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        if not cert_file or not key_file:
            raise SettingsError(f"{section}.certFile and {section}.keyFile must be set")
        try:
            self._loaded = self._read()
            self.context.load_cert_chain(*self._files)
        except OSError as error:
            raise SettingsError(
                f"{section}.certFile and {section}.keyFile cannot be used: {error}"
            ) from error

    def trust_clients_of(self, ca: str, *, required: bool) -> None:
        """Replace `context` with one that checks clients' certificates against these CAs.

        A context cannot forget a CA, nor the sessions that it has let in. Raises `OSError` or `ValueError` if
        `ca` is not PEM.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # A bundle may have comments in any language between its certificates.
        context.load_verify_locations(cadata=ca.encode("ascii", "ignore").decode())
        context.verify_mode = ssl.CERT_REQUIRED if required else ssl.CERT_OPTIONAL
        # As in Go, a CA in the list need not be a root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        self.context = context
        try:
            context.load_cert_chain(*self._files)
        except OSError:
            # The files are being replaced, and `run` loads them once they match.
            self._loaded = []

    async def run(self) -> None:
        """Load the files again whenever they change, until cancelled. A pair that is not valid is ignored."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if (content := self._read()) != self._loaded:
                    # A failed load leaves a context half changed, so a pair is first tried on a spare.
                    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*self._files)
                    self.context.load_cert_chain(*self._files)
                    self._loaded = content
                    log.info("certificate reloaded")
            except OSError as error:
                log.warning("keeping the old certificate", error=str(error))

    def _read(self) -> list[bytes]:
        return [path.read_bytes() for path in self._files]
