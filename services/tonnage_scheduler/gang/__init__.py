"""Gang scheduling: a pod group gets cards for all of its members at once, or for none."""
