"""The writer's state machine: it decides every request, and keeps the accounts in step with Kubernetes.

Start with `lifecycle`, the table of what can happen to a claim, and then `ledger`, whose `apply` takes every
command. The other modules fall into three groups:

- Requests from other services: `reservations`, `gangs`, `earmarks` and `moves`, which share `checks`.
- Observations of Kubernetes: `pods` (with `bound_pods`), `doubts`, `deletions`, `recovery`, `nodes`,
  `node_resources`, `quotas` (with `pricing`) and `workload_sample`.
- Reports for people: `excess`, `failures` and `quota_use`.

All of them work on one `state.WriterState`. None reads an annotation: that is left to an `adapter.Adapter`.
"""
