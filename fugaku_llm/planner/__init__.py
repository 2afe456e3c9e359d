"""What a config will cost in memory and time, worked out without torch or data."""
