import asyncio

import pytest

from tests.simulation.loop import Loop
from tonnage_scheduler.questions.defrag import PlanningTurns


def test_a_stream_of_plans_leaves_the_cycles_two_thirds_of_the_time():
    loop, turns, began = Loop(), PlanningTurns(), []

    async def ask_again_and_again():
        for seconds in (3, 1, 0, 3):
            async with turns.turn():
                began.append(loop.now)
                await asyncio.sleep(seconds)

    loop.run(loop.spawn(ask_again_and_again()).done)

    assert began == pytest.approx([0, 9, 12, 12], abs=0.01)
