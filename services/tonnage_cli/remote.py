"""How a command reaches the cluster and the services."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import stamina
from nats.aio.client import Client

from tonnage.bus.connection import credentials
from tonnage.kube.client import Kube, KubeError, Rejected, connect_as_user
from tonnage.kube.kubeconfig import context_namespace
from tonnage.runtime.settings import NatsSettings, Settings, load_settings
from tonnage_cli import installation
from tonnage_cli.errors import CommandError
from tonnage_cli.nats_connection import Address, connected
from tonnage_cli.options import DEFAULT_DIR, Target, printable
from tonnage_cli.stack.layout import Stack
from tonnage_cli.terminal import err
from tonnage_cli.view_client import ViewClient, ViewForbidden, ViewUnavailable

T = TypeVar("T")

_KUBE_SECONDS = 10


@dataclass(frozen=True)
class Route:
    """Where a command finds the API server, NATS and the settings."""

    kubeconfigs: tuple[Path, ...]
    context: str = ""
    bus: Address | None = None  # None leaves it to the cluster to say
    settings: Settings | None = None  # likewise
    bus_is_named: bool = False  # by the settings, so a command that can do without the view does


def find_route(target: Target, environ: Mapping[str, str]) -> Route:
    """Choose the cluster and the NATS server from the options, the environment and any local stack.

    docs/reference/commands.md gives the order.
    """
    cluster_is_named = target.kubeconfig is not None or bool(target.context)
    if target.directory is not None:
        if cluster_is_named:
            raise CommandError("--dir names a local stack, so it cannot go with --kubeconfig or --context")
        return _route_to_stack(Stack(target.directory))
    settings = load_settings(target.config, environ)
    from_file = target.config is not None or bool(environ.get("TONNAGE_CONFIG"))
    nats_is_named = settings.nats != NatsSettings() or bool(environ.get("TONNAGE_NATS__URL"))
    # A cluster that was chosen by an option outranks a bus that only the environment names.
    dial_nats = (
        (nats_is_named and target.config is not None)
        if cluster_is_named
        else (nats_is_named or target.config is not None)
    )
    if not (cluster_is_named or dial_nats) and _is_running(Stack(DEFAULT_DIR)):
        return _route_to_stack(Stack(DEFAULT_DIR))
    nats, bus = settings.nats, None
    if dial_nats:
        login = credentials(nats)
        bus = Address(nats.url, nats.user, login["password"] or "", login.get("tls"))
    listed = settings.kube_client.kubeconfig or environ.get("KUBECONFIG") or "~/.kube/config"
    paths = (Path(path).expanduser() for path in listed.split(os.pathsep) if path)
    kubeconfigs = (target.kubeconfig,) if target.kubeconfig else tuple(paths)
    return Route(kubeconfigs, target.context, bus, settings if from_file else None, dial_nats)


def _is_running(stack: Stack) -> bool:
    try:
        return stack.status_file.exists() and any(stack.status().pids.values())
    except msgspec.DecodeError as error:
        raise CommandError(f"{stack.status_file}: {error}") from error


def _route_to_stack(stack: Stack) -> Route:
    if not stack.status_file.exists():
        raise CommandError(f"there is no stack in {stack.root}")
    if not _is_running(stack):
        raise CommandError(f"the stack in {stack.root} is not running")
    return Route((stack.kubeconfig,), bus=Address(str(stack.status().urls["nats"])))


class Remote:
    """A command's connections to the API server, the view and NATS, each opened when it is first needed."""

    def __init__(self, route: Route, exits: AsyncExitStack) -> None:
        self.server = ""
        self._route, self._exits = route, exits
        self._kube: Kube | None = None
        self._bus: Client | None = None
        self._view: ViewClient | None = None
        self._own_namespace = ""  # set once the caller has been found to see only that

    async def kube(self, timeout: float = _KUBE_SECONDS) -> Kube:
        """Return the API client. The first caller's `timeout` applies to every request."""
        if self._kube is None:
            opening = connect_as_user(self._route.kubeconfigs, self._route.context, timeout)
            self._kube, self.server = await self._exits.enter_async_context(opening)
        return self._kube

    async def default_namespace(self) -> str:
        """Return the namespace of the kubeconfig's context, or `default` if the context has none."""
        await self.kube()
        return context_namespace(self._route.kubeconfigs, self._route.context)

    async def installed(self) -> bool:
        """Return whether Tonnage is installed. If the route names a NATS server, that is assumed."""
        return self._route.bus is not None or await installation.find_namespace(await self.kube()) is not None

    async def bus(self, role: str = "reader") -> Client:
        """Return the NATS client. If NATS is found through the cluster, log in as `role`."""
        if self._bus is None:
            if self._route.bus is not None:
                opening = connected(self._route.bus)
            elif namespace := await installation.find_namespace(await self.kube()):
                opening = installation.connect_to_bus(await self.kube(), namespace, role)
            else:
                raise CommandError(
                    f"Tonnage is not installed at {self.server}: no webhook there is named tonnage"
                )
            self._bus = await self._exits.enter_async_context(opening)
        return self._bus

    async def view(
        self,
        resource: str,
        kind: type[T],
        *,
        namespace: str = "",
        name: str = "",
        query: Mapping[str, str] | None = None,
        body: object = None,
    ) -> T:
        """Return the view's answer, leaving empty values out of the query. Call it from within `read`."""
        self._view = self._view or ViewClient(await self.kube(), self.server)
        return await self._view.ask(resource, kind, namespace, name, query or {}, body)

    async def read(
        self,
        namespace: str,
        from_view: Callable[[str], Awaitable[T]],
        from_bus: Callable[[Client], Awaitable[T]] | None = None,
    ) -> T:
        """Return an answer about a namespace, or about all, from the first source that the caller can use.

        The view comes first, unless the settings name NATS. `from_view` is given the namespace to ask about:
        for a tenant who named none, that is the context's.
        """
        if from_bus is not None and self._route.bus_is_named:
            return await from_bus(await self.bus())
        if not namespace and self._own_namespace:
            return await from_view(self._own_namespace)
        try:
            return await from_view(namespace)
        except (ViewUnavailable, ViewForbidden) as error:
            failure = error
        if from_bus is not None and (client := await self.bus_if_allowed()):
            return await from_bus(client)
        if namespace or isinstance(failure, ViewUnavailable):
            raise failure
        return await self._read_own_namespace(from_view)

    async def bus_if_allowed(self) -> Client | None:
        """Return the NATS client, or None if the caller may not read how to reach NATS."""
        try:
            return await self.bus()
        except Rejected as error:
            if error.status != 403:
                raise
            return None

    async def _read_own_namespace(self, from_view: Callable[[str], Awaitable[T]]) -> T:
        namespace = await self.default_namespace()
        try:
            answer = await from_view(namespace)
        except ViewForbidden as error:
            raise CommandError(
                f"you may see neither all namespaces nor the context's, {namespace}; name yours with -n NAME"
            ) from error
        self._own_namespace = namespace
        err.print(
            f"Showing namespace {printable(namespace)}, since you may not see all. -n NAME picks another."
        )
        return answer

    async def settings(self, *, look_for_tonnage: bool) -> tuple[Settings, str]:
        """Return the device settings, which say what the cluster's resources mean, and where they were read.

        A settings file comes first, then Tonnage's ConfigMap, then HAMi's, then the defaults.
        """
        if self._route.settings is not None:
            return self._route.settings, "the settings file"
        kube = await self.kube()
        if look_for_tonnage and (namespace := await installation.find_namespace(kube)):
            return await installation.tonnage_settings(kube, namespace)
        return await installation.hami_settings(kube)


@asynccontextmanager
async def open_remote(target: Target) -> AsyncIterator[Remote]:
    """Yield a `Remote`, and close it afterwards. A failure of either connection becomes a `CommandError`."""
    exits = AsyncExitStack()
    remote = Remote(find_route(target, os.environ), exits)
    try:
        async with exits:
            yield remote
    except (KubeError, msgspec.DecodeError) as error:
        what = "refused" if isinstance(error, Rejected) else "cannot be reached"
        raise CommandError(f"the cluster at {remote.server} {what}: {error}") from error


def run_with_remote(target: Target, work: Callable[[Remote], Awaitable[T]]) -> T:
    """Run `work` with connections to the target, and return its result."""

    async def main() -> T:
        async with open_remote(target) as remote:
            return await work(remote)

    return run_quietly(main())


def run_quietly(main: Coroutine[None, None, T]) -> T:
    """Run a coroutine with logging turned off.

    Libraries log what they also raise, and a failure must take only one line.
    """
    stamina.instrumentation.set_on_retry_hooks([])
    logging.disable()
    try:
        return asyncio.run(main)
    finally:
        logging.disable(logging.NOTSET)
