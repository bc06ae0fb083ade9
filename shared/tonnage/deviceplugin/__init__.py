"""Translates between HAMi's annotations and node locks, and the pods and nodes that the ledger knows."""
