"""`tonnage demo`, which shows a quota, a gang, preemption and queues on a temporary local stack."""
