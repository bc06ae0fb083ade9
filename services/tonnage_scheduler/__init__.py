"""The scheduler service: a kube-scheduler extender that chooses cards for pods, and binds the pods.

A pod's path is `extender` (HTTP), then `filter` (choose a node and hold its cards), then `binding`. A refused
pod waits in `queue`, and may evict others through `preemption`. The members of a gang go through `gang`.
`main` joins the parts.
"""
