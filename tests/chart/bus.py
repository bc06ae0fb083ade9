"""The release's NATS servers, as each user meets them."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager

import nats


@asynccontextmanager
async def connected(release, user, /, server=0, **options):
    """Verifies the certificate as the commands do. The client's `errors` are what the server objected to."""
    reader, own = release.api.secret("tonnage-nats-reader"), release.api.secret(f"tonnage-nats-{user}")
    errors = []

    async def note(error):
        errors.append(str(error))

    people = user in ("reader", "operator")
    defaults = {
        "user": own["user"],
        "password": own["password"],
        "tls": ssl.create_default_context(cadata=reader["ca.crt"]),
        "tls_hostname": reader["url"].removeprefix("tls://").partition(":")[0],
        "inbox_prefix": "_INBOX" if people else f"_INBOX.tonnage.{user}",
        "allow_reconnect": False,
        "max_reconnect_attempts": 1,
        "reconnect_time_wait": 0,
        "error_cb": note,
    }
    url = f"tls://127.0.0.1:{release.pods['nats'][server].port('client')}"
    client = await asyncio.wait_for(nats.connect(url, **defaults | options), 30)
    client.errors = errors
    try:
        yield client
    finally:
        await client.close()


async def ask(client, subject, body=None):
    return json.loads((await client.request(subject, json.dumps(body or {}).encode(), 20)).data)
