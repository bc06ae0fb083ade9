"""Who holds what: claims, their totals by card and by quota, and the rule for evictions."""
