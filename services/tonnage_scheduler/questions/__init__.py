"""The read-only questions that the scheduler answers over NATS: `explain`, `place` and `queue`."""
