"""Who may read which series, and how many may read at once."""

import aiohttp
import pytest

from tests.support.ledger_driver import Driver, running
from tests.support.monitoring import samples
from tests.support.waiting import until
from tests.unit.runtime.listener import serving
from tonnage.runtime import card_metrics
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import TelemetrySettings

OF_TENANTS = {
    "hami_vgpu_memory_allocated_bytes",
    "hami_vgpu_core_allocated_ratio",
    "hami_resource_quota_used",
}


@pytest.fixture
def token_file(tmp_path):
    (path := tmp_path / "token").write_text("first\n")
    return path


def with_a_pod(token_file, **limits):
    ledger = Driver()
    ledger.see(running("GPU-a,NVIDIA,4000,0:;"))
    return serving(
        telemetry=TelemetrySettings(token_file=str(token_file)), accounts=lambda: ledger.accounts, **limits
    )


async def scraped(server, authorization=None):
    """The samples, or the status of a refusal."""
    headers = {} if authorization is None else {"Authorization": authorization}
    async with aiohttp.request("GET", f"http://127.0.0.1:{server.port}/metrics", headers=headers) as reply:
        return samples(await reply.text()) if reply.ok else reply.status


def names(found):
    return {sample.name for sample in found if sample.name.startswith("hami_")}


async def test_only_the_tokens_bearer_is_told_of_tenants(token_file):
    async with with_a_pod(token_file) as server:
        anyones, bearers = await scraped(server), await scraped(server, "Bearer first")

    assert names(bearers) - names(anyones) == OF_TENANTS
    assert {"hami_gpu_memory_allocated_bytes", "hami_build_info"} <= names(anyones)
    assert not [sample for sample in anyones if sample.labels.keys() & {"namespace", "pod", "quota_name"}]


@pytest.mark.parametrize(
    "authorization", ["Bearer firs", "Bearer first1", "Bearer", "Basic first", "Bearer é", ""]
)
async def test_a_wrong_token_is_refused(token_file, authorization):
    async with with_a_pod(token_file) as server:
        assert await scraped(server, authorization) == 401


async def test_the_token_may_be_rotated_and_none_is_right_while_it_is_missing(token_file):
    async with with_a_pod(token_file) as server:
        token_file.write_text("second")
        assert await scraped(server, "Bearer first") == 401
        assert names(await scraped(server, "bearer second")) >= OF_TENANTS

        token_file.write_text("")
        assert await scraped(server, "Bearer ") == 401
        token_file.unlink()
        assert await scraped(server, "Bearer second") == 401
        assert not names(await scraped(server)) & OF_TENANTS


async def test_a_token_file_that_cannot_be_read_stops_the_start(tmp_path):
    with pytest.raises(SettingsError, match=r"telemetry\.tokenFile .*absent.*No such file"):
        async with with_a_pod(tmp_path / "absent"):
            pass


@pytest.fixture
def endless(monkeypatch):
    monkeypatch.setattr(card_metrics, "card_metrics", lambda *_, **__: iter(lambda: "#" * (1 << 20), None))


async def test_a_scraper_that_stops_reading_loses_its_place(endless):
    async with serving(max_scrapes=1, scrape_seconds=2) as server:
        assert await server.status("GET /metrics") == 200
        assert await server.status("GET /metrics") == 503

        async def served():
            return await server.status("GET /metrics") == 200

        await until(served)


async def test_scrapers_without_the_token_cannot_keep_out_its_bearer(endless, token_file):
    async with with_a_pod(token_file, max_scrapes=1) as server:
        assert [await server.status("GET /metrics") for _ in range(2)] == [200, 503]

        assert await server.status("GET /metrics", b"", "Authorization: Bearer first") == 200
