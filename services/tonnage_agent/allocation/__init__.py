"""Answers the kubelet's `Allocate` call, which says how many devices it wants but not for which pod.

The scheduler binds one pod at a time, under a node lock that names the pod. `allocator` reads that lock,
`caller_check` makes sure that no other pod can be the caller, and `container_allocation` reads the next
container's slices from the pod's annotations.
"""
