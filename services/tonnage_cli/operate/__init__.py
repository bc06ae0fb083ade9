"""`tonnage top`, `explain`, `quota`, `events` and `audit`."""
