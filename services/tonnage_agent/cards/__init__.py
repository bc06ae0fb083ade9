"""Finds the node's cards, from NVIDIA's driver or from a file, and follows their health."""
