"""`tonnage topology`: its options, its requests to the topology service, and its output."""
