"""Chooses nodes, on a replica of the accounts: for a pod, for a gang, and with victims.

Start at `cycle`, which decides for all waiting work, and at `planner`, which ranks nodes for one pod.
`node_policies` says how to add a node policy, and `kubernetes` has Kubernetes' own rules.
Everything here only proposes: the ledger checks, and is never imported.
"""
