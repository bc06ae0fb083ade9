"""The scheduler service: a kube-scheduler extender that chooses cards for pods, and binds the pods.

A pod's path is `extender` (HTTP), then `filter` (hold its cards on a node), then `binding`. One that
cannot be placed at once waits in `queue`, until `cycle` gives it room, if need be through `preemption`. The
members of a gang always wait for the cycle, and then for each other in `gang`. `main` joins the parts.
"""
