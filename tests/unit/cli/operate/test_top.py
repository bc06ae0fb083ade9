"""How often `tonnage top --watch` reads."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tonnage.api.feed import Page
from tonnage.views.cards import CardFilter, card_report
from tonnage_cli.operate import reconnect, top
from tonnage_cli.options import Format, Target


def test_slow_reads_come_less_often_but_one_that_waited_for_a_takeover_delays_no_other(monkeypatch):
    durations, rests, clock = [0, 4, 0, 3, 3], [], SimpleNamespace(now=0)

    async def read(*_):
        if not durations:
            raise EOFError
        clock.now += durations.pop(0)
        return card_report(Page(0, 0, [], [], [], ""), CardFilter())

    async def sleep(seconds):
        rests.append(seconds)

    loop = SimpleNamespace(time=lambda: clock.now)
    monkeypatch.setattr(top, "asyncio", SimpleNamespace(sleep=sleep, get_running_loop=lambda: loop))
    monkeypatch.setattr(reconnect, "open_remote", lambda _: nullcontext(SimpleNamespace(read=read)))

    with pytest.raises(EOFError):
        top.Top(Target(), CardFilter(), Format.JSON, every_card=False).watch(2)

    assert rests == [2, 2, 2, 2, 15]
