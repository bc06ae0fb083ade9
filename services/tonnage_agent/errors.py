"""What can go wrong on a node. The kubelet puts a refusal's message in the pod's status."""


class ScanFailed(Exception):
    """A scan failed, so that nothing is known about any card."""


class NvmlMissing(ScanFailed):
    """The container runtime did not add the driver's library to the agent's container."""


class Refused(Exception):
    """The kubelet's call cannot be served.

    The call may be for another pod than the one that the node's lock names, so that pod is left alone. It
    may be another tenant's too, so names go in `detail`, which only the log gets.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class Unservable(Refused):
    """The kubelet's call is for the pod that the node's lock names, and that pod cannot run.

    The pod is marked as failed, and the lock is released.
    """


class NotMoved(Exception):
    """The refit service did not confirm a move.

    Its patch may have landed all the same, or may land later.
    """
