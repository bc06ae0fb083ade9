"""What can go wrong on a node. The kubelet puts a refusal's message in the pod's status."""


class ScanFailed(Exception):
    """Nothing is known about any card."""


class NvmlMissing(ScanFailed):
    """The container runtime did not add the driver's library to the agent's container."""


class Refused(Exception):
    """The kubelet's call cannot be served. It may be for another pod than the lock's, which is left alone."""


class Unservable(Refused):
    """The call is for the lock's pod, and that pod cannot run."""


class NotMoved(Exception):
    """The refit service did not confirm a move. Its patch may have landed all the same, or may land later."""
