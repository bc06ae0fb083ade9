"""Defragmentation on the live cluster: which pods can be moved, and the places that are kept for them."""
