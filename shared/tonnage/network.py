"""The three ways in which a service reaches other processes: the Kubernetes API, NATS and HTTP."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from tonnage.bus.connection import ConnectNats, connect
from tonnage.kube.client import Kube, connect_as_configured
from tonnage.runtime import http


@dataclass(frozen=True)
class Network:
    """The functions that open a service's clients and listeners.

    A service that is handed these opens no socket itself, so the same code can run on a simulated network.
    """

    connect_kube: Callable[..., AbstractAsyncContextManager[Kube]]
    connect_nats: ConnectNats
    listen: Callable[..., AbstractAsyncContextManager[None]]


REAL_NETWORK = Network(connect_as_configured, connect, http.listen)
