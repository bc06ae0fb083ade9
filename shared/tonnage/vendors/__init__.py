"""What differs between makers of accelerators.

The fit on a node, quotas and node locks are the same for every vendor. A vendor supplies only its names and
numbers (`spec.VendorSpec`), and overrides the hooks of `base.Vendor` in which it differs from the default.

docs/internals/code-tour.md has the steps for adding one.

- `builtin` has the vendors themselves, and `catalog` lists those that the settings in `config` leave on.
- `registry.Vendors` holds the enabled vendors. Other packages start there.
- `container_runtimes` says how each runtime adds cards, so that admission can hide them from other pods.
- `hooks` has the types that hooks take and return.
- `amounts` and `selectors` read a pod's requests, and `quota_charges` prices its slices for quotas.
- `capacity`, `availability` and `node_template` work out a node's cards and their state.
- `formats` has the annotation formats that several vendors share.
"""
