"""The vendors that come with Tonnage."""
