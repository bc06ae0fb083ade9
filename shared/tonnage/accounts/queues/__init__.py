"""Queues: the tree, what each queue uses, its share, its limits, and who may reclaim from whom."""
