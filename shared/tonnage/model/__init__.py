"""The plain values that every other package works with. Nothing here does I/O or knows a vendor.

Start with `devices`: a pod's `Demand` has an `Ask` for each container, and the answer to an ask is a `Grant`
of a slice of a `Card`. `charge` adds a pod's grants up, `claims` has the ledger's record of the pod, and
`quota` and `scopes` have a namespace's limits. `objects` has the fields of Kubernetes objects that Tonnage
reads, and `keys` the annotations and labels.

Most classes are msgspec structs. Their attribute names are the JSON on the bus, so renaming one changes the
wire format.
"""
