"""The dense map, over the benchmark's fleet at a size that is just too large for tiles."""

from playwright.async_api import expect

from tests.benchmarks.console.large_fleet import node_name
from tests.benchmarks.console.screens import large_view
from tests.e2e.console.page_checks import check_legible
from tests.support.browser import watched_page


async def test_the_dense_map_leads_to_a_node_a_switch_and_a_gang():
    async with watched_page() as page, large_view(160, 1600) as (_, console):
        await page.goto(console.at("fleet"))
        await expect(page.locator(".dense")).to_have_count(5)
        await check_legible(page)

        # Each drawing has eight nodes side by side.
        drawing = page.locator(".runs svg").nth(1)
        await drawing.click(position={"x": (await drawing.bounding_box())["width"] * 2.5 / 8, "y": 5})
        await expect(page.get_by_role("complementary", name=node_name(10))).to_contain_text("Card 7")

        await page.keyboard.press("Escape")
        await page.get_by_role("link", name="leaf-0").focus()
        for key in "ArrowDown", "Enter":
            await page.keyboard.press(key)
        await expect(page.locator(".tile")).to_have_count(32)
        await expect(page.locator(".tile").first).to_contain_text(node_name(32).partition(".")[0])

        await page.get_by_role("link", name="Show all").click()
        await page.get_by_role("searchbox").fill("train-3")
        await expect(page.locator(".switch h3")).to_contain_text("leaf-3")
        await expect(page.locator(".tile:not(:has(.is-found))")).to_have_count(0)
