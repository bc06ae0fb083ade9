"""Runs `tonnage.scheduling.cycle` on the live cluster, and carries out its proposals."""
