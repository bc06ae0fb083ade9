"""Translates between HAMi's annotations and node locks, and the pods and nodes that the ledger knows.

`adapter` is what a ledger is given. The other modules each hold one format, and services use them directly.
"""
