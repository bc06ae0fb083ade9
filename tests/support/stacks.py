"""Shares a running stack between the test modules that want the same settings.

Starting a stack costs about 13 s of CPU, and an idle one a tenth of a core. So each pytest process keeps one
at a time, and the tests are ordered so that it seldom has to change.
"""

from contextlib import ExitStack, contextmanager

from tonnage_cli.services import SERVICES
from tonnage_cli.stack.control import running_stack

# What a module gets unless it is marked `stack(settings)`.
USUAL = "{admission: {overQuota: wait}, accounting: {leaseSeconds: 6}}"
GANGS_AND_PREEMPTION = (
    "{preemption: {enabled: true}, gangs: {timeoutSeconds: 5}, reservations: {afterSeconds: 4},"
    " admission: {overQuota: wait}, accounting: {leaseSeconds: 3}}"
)
# Queues are cluster-scoped, so a test must delete those that it makes.
QUEUES = GANGS_AND_PREEMPTION.replace("preemption:", "view: {usageSeconds: 2, leaseSeconds: 4}, queues:")


class CurrentCluster:
    """The one cluster that a pytest process has running."""

    def __init__(self):
        self._exits, self._key, self._running = ExitStack(), None, None

    def use(self, key, start):
        """Return the cluster known as `key`. If another is running, stop it and enter `start()`."""
        if key != self._key:
            self.close()
            self._running, self._key = self._exits.enter_context(start()), key
        return self._running

    def close(self):
        self._key = None
        self._exits.close()


@contextmanager
def checked_stack(tmp_path_factory, settings, nodes):
    """A stack none of whose services may log a traceback."""
    folder = tmp_path_factory.mktemp("shared-stack")
    (config := folder / "settings.yaml").write_text(settings)
    with running_stack(folder / "stack", nodes=nodes, config=config) as running:
        yield running
    logs = [log for name in SERVICES for log in running.log(name).parent.glob(f"{name}*.log")]
    assert not [line for log in logs for line in log.read_text().splitlines() if "Traceback" in line]


def turn_of(test):
    """Return when a test runs, and the name of the group of tests that one process runs together.

    The modules that start a cluster of their own go first, while no shared one is running. Those with the
    usual settings go last, file by file, because there are enough of them to keep every process busy.
    """
    if test.get_closest_marker("own_cluster"):
        return 0, test.module.__name__
    if marker := test.get_closest_marker("stack"):
        return 1, marker.args[0]
    if "release" in test.fixturenames:
        return 2, "release"
    return 3, test.module.__name__
