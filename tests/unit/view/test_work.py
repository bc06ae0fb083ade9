"""How the view passes tenants' questions on."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request

from tonnage.api.queue import QueuePage
from tonnage.bus.rpc import Unavailable
from tonnage.views.audience import OPERATOR, Audience
from tonnage_view.routing import Failure
from tonnage_view.work import resources, tenant_turns
from tonnage_view.work.tenant_turns import TenantTurns


class Scheduler:
    """Stands in for one that is slow, broken or old. It answers when the test tells it to."""

    def __init__(self, monkeypatch):
        self.questions = asyncio.Queue()
        monkeypatch.setattr("tonnage.bus.rpc.call", self._call)
        monkeypatch.setattr(tenant_turns, "_REST_FACTOR", 0)
        routes = resources.routes(SimpleNamespace(nats=None))
        self._waiting = next(route.handler for route in routes if route.resource == "waiting")

    async def _call(self, client, subject, request, reply, seconds):
        self.questions.put_nowait((request, answer := asyncio.get_running_loop().create_future()))
        return await answer

    def ask(self, namespace):
        audience = Audience(namespace, sees_all=False) if namespace else OPERATOR
        return asyncio.create_task(self._waiting(make_mocked_request("GET", "/"), audience))

    async def answer_next(self):
        request, answer = await self.questions.get()
        answer.set_result(QueuePage(0, [], "", tenant=request.tenant))
        return request.tenant


@pytest.fixture
def scheduler(monkeypatch):
    return Scheduler(monkeypatch)


async def let_all_run():
    for _ in range(20):
        await asyncio.sleep(0)


async def test_namespaces_take_turns_and_an_operator_waits_for_none(scheduler):
    asking = [scheduler.ask(namespace) for namespace in ("a", "a", "a", "b", "")]
    await let_all_run()

    assert scheduler.questions.qsize() == 2
    assert [await scheduler.answer_next() for _ in asking] == ["", "a", "b", "a", "a"]
    assert {answer.status for answer in await asyncio.gather(*asking)} == {200}


async def test_hanging_up_does_not_bring_the_next_turn_sooner(scheduler):
    first, second = scheduler.ask("a"), scheduler.ask("b")
    await let_all_run()

    first.cancel()
    await let_all_run()

    assert scheduler.questions.qsize() == 1
    assert [await scheduler.answer_next() for _ in range(2)] == ["a", "b"]
    assert ((await second).status, first.cancelled()) == (200, True)


async def test_the_scheduler_rests_after_a_tenants_question(monkeypatch):
    monkeypatch.setattr(tenant_turns, "_REST_FACTOR", 10**12)
    monkeypatch.setattr(tenant_turns, "_WAIT_SECONDS", 0.05)
    turns = TenantTurns()
    async with turns.turn("a"):
        await asyncio.sleep(0.002)

    with pytest.raises(Failure, match="try again") as refused:
        async with turns.turn("b"):
            pass
    assert refused.value.status == 429


@pytest.mark.parametrize(
    ("settle", "words"),
    [
        (lambda answer: answer.set_result(QueuePage(0, [], "")), "until it has been upgraded"),
        (lambda answer: answer.set_exception(Unavailable("KeyError('rival/p')")), "did not answer"),
    ],
    ids=["an earlier release", "a fault"],
)
async def test_what_may_name_others_is_not_passed_on(scheduler, settle, words):
    asking = scheduler.ask("a")
    settle((await scheduler.questions.get())[1])

    with pytest.raises(Failure, match=words) as refused:
        await asking
    assert (refused.value.status, "rival" in str(refused.value)) == (503, False)
