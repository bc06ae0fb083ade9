"""`tonnage simulate`: its options and its output. The simulation itself is in `tonnage_simulate`."""
