"""Keeps the cards of a pod that was deleted by force charged while its containers still run."""
