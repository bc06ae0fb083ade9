"""The resources that the scheduler and the writer answer: quotas, waiting, explanations and placements."""
