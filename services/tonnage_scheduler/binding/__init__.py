"""Binding a pod to its node: the node lock, the commit to the ledger, and the Binding itself."""
