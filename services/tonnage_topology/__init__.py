"""The topology service: discovers the network fabric, and tells schedulers about it.

A provider discovers a graph of nodes and switches. An engine writes that graph out, as node labels or as
Slurm's configuration. One run of both is a pass.
"""
