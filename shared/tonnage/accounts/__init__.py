"""Who holds what: the totals of claims by card and by quota, and the rules for evictions and gang domains."""
