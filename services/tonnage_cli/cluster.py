"""Helpers for working with a local stack's API server as its administrator."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from tonnage.kube.client import Kube, connect
from tonnage_cli.errors import CommandError
from tonnage_cli.manifests import Manifest

T = TypeVar("T")


@contextlib.asynccontextmanager
async def administer(kubeconfig: Path) -> AsyncIterator[Kube]:
    """Yield a client of the API server that `kubeconfig` names, with limits high enough for bulk work."""
    async with connect(str(kubeconfig), qps=1000, burst=1000, timeout=30) as kube:
        yield kube


async def create(kube: Kube, manifest: Manifest) -> Manifest:
    """Create the object that `manifest` describes, and return it as the API server stored it."""
    return await kube.post(collection_path(manifest), manifest, Manifest)


def collection_path(manifest: Manifest) -> str:
    """Return the API path to which `manifest` is posted.

    It knows only the plurals that add an s, and `policies`.
    """
    version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
    group = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{group}{scope}/" + f"{manifest['kind'].lower()}s".replace("policys", "policies")


async def wait_for(what: str, check: Callable[[], Awaitable[T | None]], seconds: float = 60) -> T:
    """Poll `check` until it returns something other than None, and return that.

    After `seconds`, raise `CommandError` with a message that names `what` was awaited.
    """
    try:
        async with asyncio.timeout(seconds):
            while (answer := await check()) is None:  # noqa: ASYNC110 (another process gives no event)
                await asyncio.sleep(0.1)
            return answer
    except TimeoutError:
        raise CommandError(f"waited {seconds:g} s in vain for {what}") from None


async def wait_for_namespace(kube: Kube, namespace: str) -> None:
    """Wait until pods can be created in the namespace.

    The API server refuses pods until the controller manager has made the namespace's default service account.
    """

    async def account() -> Manifest | None:
        accounts = await kube.get(f"/api/v1/namespaces/{namespace}/serviceaccounts", Manifest)
        return next((item for item in accounts["items"] if item["metadata"]["name"] == "default"), None)

    await wait_for(f"the default service account of namespace {namespace}", account)
