"""The engine of `tonnage simulate`: the ledger and placement in one process, on nodes and pods from files."""
