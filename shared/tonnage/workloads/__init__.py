"""Works out which gang a pod belongs to, from what its author and its operator have written.

Start at `reading.Reader`. It looks at one pod, and at the objects that the pod names.
`sizing` then turns a declaration, which counts every pod, into the gang that the ledger seats.
"""
