"""Finds copies across sources by map (keys), shuffle (sorted runs) and reduce (search)."""
