"""From sources to clean, deduplicated documents."""
