"""`tonnage demo`, which shows a quota and a gang on a temporary local stack."""
