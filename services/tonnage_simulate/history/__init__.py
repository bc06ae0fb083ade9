"""Replays a history of jobs through the production ledger and scheduling cycle, on a virtual clock."""
