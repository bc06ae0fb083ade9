"""What the page shows while an answer is held up, and how soon it asks again afterwards."""

import asyncio

from playwright.async_api import expect

from tests.benchmarks.console.screens import large_view
from tests.support.browser import drawn, watched_page


async def test_an_old_picture_is_not_called_live_and_one_slow_answer_delays_no_other():
    held = asyncio.Queue()
    async with watched_page() as page, large_view(4, 8) as (_, console):
        await page.clock.install()
        await page.goto(console.at("fleet"))
        await drawn(page)
        await page.route("**/api/fleet*", held.put)
        slow = await held.get()

        await page.clock.fast_forward(11_000)
        await expect(page.get_by_role("alert")).to_contain_text("Delayed. This is how things stood at")
        await expect(page.locator(".connection")).to_have_text("Delayed")

        await slow.continue_()
        await drawn(page)
        await page.clock.fast_forward(9000)
        async with asyncio.timeout(30):
            await (await held.get()).continue_()
