"""What a run trains on, where its weights start, and what it leaves behind."""
