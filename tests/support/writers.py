"""An accounting replica whose requests a test can tamper with."""

import os
import signal
from contextlib import asynccontextmanager

from tests.support.proxy import proxied
from tests.support.replicas import replica
from tests.support.waiting import until


@asynccontextmanager
async def writer_behind_a_proxy(world, tmp_path, **environ):
    """Yields the proxy and a function that makes the replica behind it the writer."""
    async with (
        proxied(world.stack, world.stack.kubeconfig_of("accounting"), tmp_path) as proxy,
        replica(world.stack, "accounting", KUBE_CLIENT__KUBECONFIG=proxy.kubeconfig, **environ) as standby,
    ):

        async def promote():
            os.kill(world.pid("accounting"), signal.SIGTERM)
            await until(lambda: "ledger opened" in standby.log.read_text() or hand_over())

        def hand_over():
            # The stack's own replica may win the lease back.
            if "ledger opened" in world.stack.log("accounting").read_text()[start[0] :]:
                start[0] = len(world.stack.log("accounting").read_text())
                os.kill(world.pid("accounting"), signal.SIGTERM)

        start = [len(world.stack.log("accounting").read_text())]
        proxy.url, proxy.child = standby.url, standby
        yield proxy, promote
