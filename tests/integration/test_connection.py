"""What every service's connection does with the permissions that it has."""

import pytest

from tests.support.waiting import until
from tonnage.bus import rpc, subjects
from tonnage.bus.connection import credentials
from tonnage.model.message import Message
from tonnage.runtime.settings import NatsSettings, SettingsError


@pytest.mark.parametrize("subject", [subjects.QUERY, "$SRV.PING"])
async def test_a_reply_cannot_be_aimed_at_the_journal(new_client, spawn, subject):
    service, caller, ready, heard = await new_client(), await new_client(), [], []

    async def echo(request):
        return request

    async def hear(message):
        heard.append(message.subject)

    spawn(rpc.serve(service, "test", {subjects.QUERY: rpc.Endpoint(Message, echo)}, lambda: ready.append(1)))
    await until(lambda: ready)
    for reply in (subjects.JOURNAL_APPEND, "_INBOX.mine"):
        await caller.subscribe(reply, cb=hear)
        await caller.publish(subject, b"{}", reply=reply)

    await until(lambda: heard)
    assert heard == ["_INBOX.mine"]


def test_a_missing_ca_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"nats\.caFile .*No such file"):
        credentials(NatsSettings(ca_file=str(tmp_path / "absent")))
