"""The webhooks that the API server calls."""
