"""Defragmentation: moves running pods to other free room, so that waiting work fits.

A move is an eviction whose victim's controller makes it again, and for whose replacement a place is kept.
`search` finds the moves for one workload, `places` and `book` keep the places, `mover` is the cycle's step,
and `preview` shows what it would do.
"""
