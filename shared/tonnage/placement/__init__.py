"""The exact fit: which cards of one node a pod gets. Start at `fit.fit`."""
