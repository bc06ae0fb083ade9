"""Preemption: evicting pods of lower priority so that a waiting pod fits."""
