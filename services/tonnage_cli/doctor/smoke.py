"""Runs the pod of `--smoke`, and removes it however the run ends."""

import asyncio
import inspect
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tonnage.kube.client import Absent, Kube, KubeError, Rejected, Unanswered, pod_path
from tonnage.runtime import limit_check
from tonnage_cli.doctor import probes, smoke_pod
from tonnage_cli.doctor.facts import Facts, Unknown
from tonnage_cli.doctor.findings import Finding, skipped, unchecked, warning
from tonnage_cli.doctor.fixes import kubectl
from tonnage_cli.doctor.gather import as_unknown
from tonnage_cli.doctor.objects import Pod
from tonnage_cli.doctor.smoke_pod import SmokeOptions, for_check

_POLL_SECONDS = 0.25
_REMOVAL_SECONDS = 30
_REFUSED = "fix the findings above, or choose another namespace with --pod-namespace"


async def run_smoke(kube: Kube, facts: Facts, smoke: SmokeOptions) -> list[Finding]:
    """Run a pod with one slice, and return what it shows about placement and about the memory limit."""
    test = _SmokeTest(kube, facts, smoke)
    try:
        if not facts.installed:
            raise Unknown("Tonnage is not installed", "install it, and run this again")
        if "NVIDIA" not in facts.vendors or not facts.settings.get().nvidia.resource_memory_name:
            return [
                for_check("slice", skipped("Only slices of NVIDIA cards can be tried, and they are off."))
            ]
        with _cancelled_by_signals():
            findings = await test.run()
    except (Unknown, KubeError) as error:
        unknown = error if isinstance(error, Unknown) else as_unknown(error)
        findings = [for_check("slice", unchecked(unknown.reason, unknown.fix or _REFUSED))]
    return findings + test.cleanup_findings


class _SmokeTest:
    """The life of one test pod: it is created, followed to a verdict, and removed."""

    def __init__(self, kube: Kube, facts: Facts, smoke: SmokeOptions) -> None:
        self._kube, self._facts, self._smoke = kube, facts, smoke
        # Chosen here, so that the pod can be removed even if the answer to its creation is lost.
        self._name = f"{probes.NAME}-{secrets.token_hex(4)}"
        self._path = pod_path(facts.pod_namespace, self._name)
        self.cleanup_findings: list[Finding] = []

    async def run(self) -> list[Finding]:
        manifest = smoke_pod.manifest(self._facts, self._smoke, self._name, inspect.getsource(limit_check))
        answer = self._facts.slice_pod.get()
        # Any other scheduler would run it on a card that nobody charges it for.
        if answer and answer.stored and answer.stored.spec.scheduler_name not in self._schedulers():
            raise Unknown("the webhook passes over the pod", "fix the finding of webhook")
        # No pod is made by a user who could not watch it, or remove it.
        with suppress(Absent):
            await self._kube.get(self._path, Pod)
        with suppress(Absent):
            await self._kube.delete(self._path, {"dryRun": ["All"]})
        creation = asyncio.create_task(self._kube.post(self._path.rpartition("/")[0], manifest, Pod))
        try:
            return await self._follow(await asyncio.shield(creation))
        finally:
            # A deletion that overtook the creation would find nothing.
            await asyncio.wait([creation])
            if not isinstance(creation.exception(), Rejected):
                await self._remove()

    def _schedulers(self) -> tuple[str, ...]:
        return self._facts.settings.get().scheduler_names

    async def _follow(self, pod: Pod) -> list[Finding]:
        try:
            async with asyncio.timeout(self._smoke.seconds):
                while (findings := smoke_pod.verdict(self._facts, pod)) is None:
                    await asyncio.sleep(_POLL_SECONDS)
                    with suppress(Unanswered):
                        pod = await self._kube.get(self._path, Pod)
                return findings
        except TimeoutError:
            return [for_check("slice", smoke_pod.overdue(pod, self._smoke.seconds))]

    async def _remove(self) -> None:
        """Delete the pod, and wait until it is gone and its slice is free again."""
        try:
            async with asyncio.timeout(_REMOVAL_SECONDS):
                while True:
                    with suppress(Unanswered):
                        await self._kube.delete(self._path)
                    await asyncio.sleep(_POLL_SECONDS)
        except Absent:
            pass
        except (TimeoutError, Rejected):
            fix = kubectl("-n", self._facts.pod_namespace, "delete", "pod", self._name)
            self.cleanup_findings.append(
                for_check("slice", warning(f"The pod {self._name} is not gone yet.", fix))
            )


@contextmanager
def _cancelled_by_signals() -> Iterator[None]:
    """Make `kill` and a closed terminal cancel this task, as Ctrl-C does, so that it cleans up."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    # Only the main thread gets signals, and `nohup` ignores SIGHUP on purpose.
    wanted = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    numbers = [number for number in wanted if signal.getsignal(number) != signal.SIG_IGN]
    for number in numbers:
        loop.add_signal_handler(number, lambda: task and task.cancel())
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)
