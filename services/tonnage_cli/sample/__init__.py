"""The busy, made-up cluster of `tonnage up --sample`."""
