"""The console in Chromium, over the real stack, as an administrator and as a tenant."""

import csv
import io
import re
import sys
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest
import yaml
from playwright.async_api import expect

from tests.e2e.console.page_checks import check_legible
from tests.e2e.view.two_tenants import kubeconfig_for
from tests.support import stacks
from tests.support.browser import console_command, drawn, watched_page
from tests.support.gangs import member_of
from tests.support.queued_cluster import queue_json
from tests.support.rules import until_listed, worker
from tests.support.waiting import until
from tests.support.world import world_in
from tonnage.model import keys
from tonnage.model.queue import QUEUES_PATH
from tonnage_cli.stack.child import Child, Program
from tonnage_cli.stack.ports import Ports

pytestmark = pytest.mark.stack(stacks.QUEUES)

# A node's plugin names the model, and a tenant writes the selector that messages quote.
MODEL = "=1+1<img src=x onerror=alert(1)>"
WANTED_MODEL = "<IMG SRC=Y ONERROR=ALERT(2)>"


def using(text):
    return {"tonnage.io/simulated-use": f"{text},observed=100000"}


@pytest.fixture
async def page():
    async with watched_page() as page:
        yield page


@asynccontextmanager
async def two_teams(own):
    """Two nodes of two cards. The own team has a gang, an idle pod and two that wait; the rival has a pod."""
    async with world_in(own.stack) as rival:
        nodes = [await own.add_node(cards=2, model=MODEL, labels={keys.LEAF_SWITCH: "leaf-7"}) for _ in "ab"]
        on_second = {"nodeSelector": {"kubernetes.io/hostname": nodes[1]}}
        await own.set_quota(mem=200_000)
        try:
            for team in own, rival:
                await own.kube.post(QUEUES_PATH, queue_json(team.namespace, guarantee=2), dict)
            await rival.add_pod(
                "chat", worker(mem=8000), spec=on_second, annotations=using("memory=7000,cores=40")
            )
            await own.add_pod(
                "nap", worker(mem=4000), spec=on_second, annotations=using("memory=500,idle=7200")
            )
            await rival.running("chat")
            await own.running("nap")
            gang = member_of("train", 2)
            gang["annotations"] |= using("memory=15000,cores=90")
            for name in "train-0", "train-1":
                await own.add_pod(
                    name, worker(), spec={"nodeSelector": {"kubernetes.io/hostname": nodes[0]}}, **gang
                )
            await own.running("train-1")
            await own.add_pod("wide", worker(cards=2), spec=on_second)
            await own.add_pod("picky", worker(), annotations={"nvidia.com/use-gputype": WANTED_MODEL})
            await until_listed(own, "wide", lambda work: work["state"] == "waiting")
            yield SimpleNamespace(own=own.namespace, rival=rival.namespace, nodes=nodes)
        finally:
            await own.kube.delete(QUEUES_PATH)


async def open_screen(page, name):
    await page.get_by_role("navigation", name="Screens").get_by_role("link", name=name).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(name)
    await drawn(page)


async def check_screen(page):
    await drawn(page)
    await check_legible(page)
    assert await page.locator("main img").count() == 0


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


async def downloaded_rows(page):
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download CSV").click()
    file = await download.value
    text = (await file.path()).read_text()
    assert file.suggested_filename.endswith(".csv"), text
    return list(csv.DictReader(io.StringIO(text)))


async def see_overview(page, teams):
    model = row(page, MODEL)
    # Cards; granted, used, idle, stranded, closed, free; and waiting.
    amounts = ["4", "", "2.8", "2.2", "0.25", "0", "0", "1.3", "2.0"]
    await expect(model.get_by_role("cell")).to_have_text([f"{MODEL}15.6 GiB", *amounts])
    await expect(page.get_by_role("region", name="By namespace")).to_contain_text(teams.rival)
    await expect(page.get_by_role("region", name="Needs attention")).to_contain_text(f"{teams.own}/picky")
    await check_screen(page)


async def see_fleet(page, teams):
    await open_screen(page, "Fleet")
    await expect(page.locator(".switch h3")).to_contain_text("leaf-7")
    half = page.locator(f'.part[title="{teams.rival}/chat: granted, 50%"]')
    card = await half.locator("..").bounding_box()
    assert (await half.bounding_box())["width"] == pytest.approx(card["width"] / 2, abs=1)
    await page.get_by_role("link", name=teams.nodes[1]).click()
    await expect(page.get_by_role("complementary")).to_contain_text("idle for 2 h")
    await expect(page.get_by_role("complementary")).to_contain_text("uses 6.8 GiB and 40 cores")
    await check_screen(page)
    await page.get_by_role("group", name="Gangs").get_by_role("link").click()
    await expect(page.locator(".found")).to_have_text("2 pods on 1 node under 1 switch")
    await expect(page.locator(".map .is-found")).to_have_count(2)


async def see_waiting(page, teams):
    await open_screen(page, "Queues")
    await expect(row(page, teams.rival).get_by_role("cell").nth(3)).to_have_text("0.5")
    await expect(page.get_by_role("region", name="Quotas")).to_contain_text("195.3 GiB")
    await check_screen(page)
    await open_screen(page, "Waiting")
    await expect(row(page, "picky")).to_contain_text("never")
    await page.get_by_role("link", name="picky").click()
    await expect(page.get_by_role("complementary")).to_contain_text(f"model {WANTED_MODEL}")
    await page.get_by_role("link", name="wide").click()
    await expect(page.locator(".remedies")).to_contain_text(f"{teams.rival}/chat")
    await check_screen(page)
    # A link cannot put text of its own into the command that is offered for copying.
    await page.goto(page.url.replace("%2Fwide", "%2F%2Fsmuggled%2Fwide"))
    await expect(page.locator(".explanation pre")).to_have_text(f"tonnage explain {teams.own}/wide")


async def see_usage(page, teams):
    await open_screen(page, "Usage")
    await page.get_by_role("group", name="Divide by").get_by_role("link", name="Model").click()
    await expect(row(page, MODEL)).to_be_visible()
    await check_screen(page)
    assert f"'{MODEL}" in [line["model"] for line in await downloaded_rows(page)]
    # As while a year is being typed.
    await page.get_by_label("First day").fill("0002-01-01")
    await expect(page.locator(".day-chart li")).not_to_have_count(30)
    await expect(page.get_by_text("There are no records before")).to_be_visible()
    assert 0 < await page.locator(".day-chart li").count() <= 401
    await page.get_by_role("link", name="Idle holders").click()
    await expect(row(page, "nap")).to_contain_text("nvidia.com/gpumem")
    await check_screen(page)
    assert ("nap", f"'{MODEL}") in [(line["pod"], line["model"]) for line in await downloaded_rows(page)]


async def see_fit(page, teams):
    await open_screen(page, "Will it fit?")
    answer = page.get_by_role("region", name="Answer")
    await page.get_by_label("Namespace").last.fill(teams.own)
    await page.get_by_label("Memory of each").fill("lots")
    await expect(page.get_by_text("A whole number of MiB")).to_be_visible()
    await page.get_by_label("Memory of each").fill("15000")
    await expect(answer).to_contain_text("Short of memory")
    await check_screen(page)
    await page.get_by_label("Memory of each").fill("3000")
    await expect(answer).to_contain_text(f"It would run on {teams.nodes[1]}")
    await expect(answer).to_contain_text("2.9 GiB")
    await check_screen(page)


async def test_an_administrator_and_a_tenant_each_see_every_screen(page, world, tmp_path):
    kubeconfig = await kubeconfig_for(world, "view", tmp_path)
    async with two_teams(world) as teams:
        async with console_command("--dir", world.stack.root) as console:
            await page.goto(console.at())
            for see in see_overview, see_fleet, see_waiting, see_usage, see_fit:
                await see(page, teams)
        async with console_command("--kubeconfig", kubeconfig) as console:
            await see_as_tenant(page, console, teams)


async def see_as_tenant(page, console, teams):
    await page.goto("about:blank")
    asked = {}
    page.on("request", lambda request: asked.update({request.url: request}))
    await page.goto(console.at())
    await expect(page).to_have_url(re.compile(f"ns={teams.own}"))
    await expect(page.get_by_role("region", name="By workload")).to_contain_text("gang/train")
    await check_screen(page)
    for screen, parameters, shown in [
        ("fleet", {"node": teams.nodes[1]}, "Another namespace"),
        ("queues", {}, "195.3 GiB"),
        ("waiting", {"work": f"{teams.own}/wide"}, "It would fit with"),
        ("usage", {}, teams.own),
        ("usage", {"part": "idle"}, "nap"),
        ("fit", {"memory": "3000"}, "It would run on"),
    ]:
        await page.goto(console.at(screen, ns=teams.own, **parameters))
        await expect(page.get_by_role("main")).to_contain_text(shown)
        await check_screen(page)
    # Each question again, since the browser drops the answers of a page that it has left.
    questions = [request for url, request in asked.items() if "/api/" in url]
    answers = [await (await page.request.fetch(request)).text() for request in questions]
    assert any(teams.own in answer for answer in answers)
    assert [answer for answer in answers if teams.rival in answer] == []

    await page.goto(console.at("fleet", ns=teams.rival))
    await expect(page.get_by_role("heading", name=f"You may not see namespace {teams.rival}")).to_be_visible()
    await check_legible(page)
    await page.get_by_role("main").get_by_label("Namespace", exact=True).fill(teams.own)
    await page.keyboard.press("Enter")
    await expect(page.locator(".tile")).to_have_count(2)


async def test_the_keyboard_suffices_and_an_update_disturbs_nothing(page, world):
    first, second = [await world.add_node() for _ in "ab"]
    tiles, panel = page.locator(".tile"), page.get_by_role("complementary")
    async with console_command("--dir", world.stack.root, "-n", world.namespace) as console:
        await page.set_viewport_size({"width": 1280, "height": 240})
        await page.goto(console.at())
        await expect(page.get_by_role("heading", name="No pod holds a card")).to_be_visible()
        await page.keyboard.press("2")
        await expect(tiles).to_have_count(2)
        await page.keyboard.press("/")
        await page.keyboard.type("web")
        await page.keyboard.press("ArrowLeft")
        await expect(page.locator(".found")).to_contain_text("Nothing that you may see")
        await page.evaluate("scrollTo(0, 40)")

        await world.add_pod(
            "web", worker(mem=4000), spec={"nodeSelector": {"kubernetes.io/hostname": second}}
        )
        await expect(page.locator(".is-found.granted")).to_have_count(1)
        box = "({ value, selectionStart } = document.activeElement, [value, selectionStart, scrollY])"
        assert await page.evaluate(box) == ["web", 2, 40]

        while not await page.locator(".tile:focus").count():
            await page.keyboard.press("Tab")
        for key in "ArrowRight", "Enter":
            await page.keyboard.press(key)
        await expect(panel).to_contain_text(f"{world.namespace}/web")
        await expect(panel).to_be_focused()
        await panel.get_by_role("heading", level=2).select_text()
        await world.delete("web")
        await expect(panel).to_contain_text("empty")
        assert (await page.evaluate("String(getSelection())")).strip() == second

        await page.keyboard.press("Escape")
        await expect(tiles.last).to_be_focused()
        await page.go_back()
        await page.reload()
        await expect(panel).to_contain_text(second)
        await expect(page.get_by_role("searchbox")).to_have_value("web")
        await expect(tiles.first).to_contain_text(first)


async def test_it_says_when_it_is_loading_empty_disconnected_or_at_a_wrong_address(page, world):
    def state(name):
        return expect(page.get_by_role("heading", name=name)).to_be_visible()

    async with console_command("--dir", world.stack.root) as console:
        await page.goto(console.at(token="stale"))
        await state("This address is not valid")
        with world.paused("view"):
            await page.goto(console.at())
            await expect(page.get_by_text("Loading…")).to_be_visible()
        await state("No cards yet")
        await open_screen(page, "Waiting")
        await state("Nothing is waiting")
        await page.goto(console.at("queues", ns=world.namespace))
        await state("No quotas")
        node = await world.add_node()
        await page.goto(console.at("fleet", node="nowhere"))
        await expect(page.locator(".tile")).to_contain_text(node)
        await state("Not found")

        await page.context.set_offline(True)
        await expect(page.get_by_role("alert")).to_contain_text("Disconnected. This is how things stood at")
        await expect(page.locator(".tile")).to_contain_text(node)
        await check_legible(page)
        await page.context.set_offline(False)
        await expect(page.get_by_role("alert")).to_be_empty()

        assert await console.stop() == 0
        await page.keyboard.press("4")
        await state("Disconnected")


async def test_behind_a_proxy_the_users_own_token_decides(page, world, tmp_path):
    token = yaml.safe_load((await kubeconfig_for(world, "view", tmp_path)).read_text())["users"][0]["user"][
        "token"
    ]
    server = yaml.safe_load(world.stack.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    node = await world.add_node()
    with closing(Ports()) as ports:
        url = ports.url("console", "http")
        environ = {
            "TONNAGE_CONSOLE__LISTEN": url.removeprefix("http://"),
            "TONNAGE_CONSOLE__API_SERVER": server,
            "TONNAGE_CONSOLE__CA_FILE": str(world.stack.ca_file),
        }
        command = [sys.executable, "-m", "tonnage_cli", "run", "console"]
        child = Child(
            world.stack, Program("console", command, environ=environ, ready_url=f"{url}/static/icon.svg")
        )
        try:
            await until(child.ready)
            for bearer, shown in (
                ("expired", "You are not logged in"),
                (token, "You may not see the whole cluster"),
            ):
                await page.set_extra_http_headers({"Authorization": f"Bearer {bearer}"})
                await page.goto(f"{url}/fleet")
                await expect(page.get_by_role("heading", name=shown)).to_be_visible()
            await page.goto(f"{url}/fleet?ns={world.namespace}")
            await expect(page.locator(".tile")).to_contain_text(node)
        finally:
            child.stop()
