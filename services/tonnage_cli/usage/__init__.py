"""`tonnage usage`: card-hours over a range of days, and slices that are held and not used."""
