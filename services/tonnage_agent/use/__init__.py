"""Measures what containers use of their slices, and tells HAMi-core which may burst and which must wait.

A container can write its own cache file. So who holds which card, and at what priority, comes from the pods,
and what the driver says of a container outranks what the container says of itself.
"""
