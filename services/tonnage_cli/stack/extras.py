"""Runs more processes beside a running stack, for as long as a block lasts. Nothing restarts them."""

import contextlib
import os
import time
from collections.abc import Iterator

from tonnage.runtime.settings import load_settings
from tonnage_cli.services import SERVICES
from tonnage_cli.stack.bootstrap import trusted_scheduler
from tonnage_cli.stack.child import Child, Program
from tonnage_cli.stack.command_lines import CommandLines
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import Ports


@contextlib.contextmanager
def extra_kube_scheduler(stack: Stack, profile: str, extender_url: str) -> Iterator[None]:
    """Run a kube-scheduler that takes the pods whose `schedulerName` is `profile` to that extender."""
    with _commands(stack) as commands:
        program = commands.extended_kube_scheduler(f"kube-scheduler-{profile}", [profile], extender_url)
        with trusted_scheduler(stack, profile), _running(stack, program):
            yield


@contextlib.contextmanager
def extra_replica(stack: Stack, service: str, name: str) -> Iterator[str]:
    """Run one more process of the service, logging to DIR/logs/<name>.log, and yield its URL."""
    nats_url = str(stack.status().urls["nats"])
    with _commands(stack) as commands, _running(stack, commands.service(SERVICES[service], nats_url, name)):
        yield commands.service_url(SERVICES[service], name)


@contextlib.contextmanager
def _commands(stack: Stack) -> Iterator[CommandLines]:
    with contextlib.closing(Ports()) as ports:
        yield CommandLines(stack, ports, load_settings(stack.settings_file, os.environ))


@contextlib.contextmanager
def _running(stack: Stack, program: Program) -> Iterator[None]:
    child = Child(stack, program)
    try:
        while not child.ready():
            time.sleep(0.05)
        yield
    finally:
        child.stop()
