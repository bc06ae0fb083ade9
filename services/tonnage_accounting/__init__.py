"""The accounting service: the only writer of the ledger. `leader` is the place to start reading."""
