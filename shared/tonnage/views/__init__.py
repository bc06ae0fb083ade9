"""What the commands show, as plain values: card usage, quotas and audit findings. Nothing here draws."""
