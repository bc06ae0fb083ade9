"""`tonnage demo`, which shows a quota, a gang and preemption on a temporary local stack."""
