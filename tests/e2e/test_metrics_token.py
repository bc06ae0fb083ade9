"""With `telemetry.tokenFile`, only the token's bearer learns tenants' names and quotas from /metrics."""

from tests.support.replicas import replica
from tests.support.waiting import until


async def test_metrics_name_pods_and_quotas_only_to_the_tokens_bearer(world, tmp_path):
    node = await world.add_node()
    await world.set_quota(mem=4321)
    await world.add_pod("secret-project", mem=100, cpu="1", memory="1Gi")
    await world.running("secret-project")
    (token_file := tmp_path / "token").write_text("letmein\n")

    async with replica(world.stack, "scheduler", TELEMETRY__TOKEN_FILE=token_file) as child:

        async def scrape(**headers):
            async with world.http.get(f"{child.url}/metrics", headers=headers) as response:
                return await response.text()

        async def bearer_sees_all():
            text = await scrape(Authorization="Bearer letmein")
            return "secret-project" in text and "hami_resource_quota_limit" in text

        await until(bearer_sees_all)
        anyones = await scrape()

    assert node in anyones
    for private in ("secret-project", f'"{world.namespace}"', "hami_resource_quota"):
        assert private not in anyones
