"""The web console: a read-only page, and a relay from that page to the view."""
