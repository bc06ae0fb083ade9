"""The resource `events`: what has happened to claims, cards and quotas."""
