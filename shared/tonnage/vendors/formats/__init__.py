"""The annotation formats that several vendors share."""
