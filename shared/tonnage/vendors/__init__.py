"""What differs between makers of accelerators.

The fit on a node, quotas and node locks are the same for every vendor. A vendor supplies only its names and
numbers (`spec.VendorSpec`), and overrides the hooks of `base.Vendor` in which it differs from the default.

To add a vendor whose device plugin speaks HAMi's protocol unchanged, list it under `devices.custom` in the
settings. It needs no code. For any other:

1. In `config`, add its settings, a field for them in `DeviceConfig`, and that field's name in `SectionName`.
2. In `container_runtimes`, say how its runtime adds cards, so that admission can hide them from other pods.
3. In `builtin`, write its `VendorSpec`. If that is all, add a function to `builtin.spec_only`. Otherwise
   subclass `Vendor`; `builtin.vastai` is a short example.
4. List it in `catalog.enabled_vendors`.
5. Add its row to tests/support/vendors.py, which the conformance suite requires, and run `make chart`.

The rest of the package:

- `registry.Vendors` holds the enabled vendors. Other packages start there.
- `hooks` has the types that hooks take and return.
- `amounts` and `selectors` read a pod's requests, and `quota_charges` prices its slices for quotas.
- `capacity`, `availability` and `node_template` work out a node's cards and their state.
- `formats` has the annotation formats that several vendors share.
"""
