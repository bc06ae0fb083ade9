"""Decides what the credentials should be. It does no I/O: the time and all randomness are handed in."""
