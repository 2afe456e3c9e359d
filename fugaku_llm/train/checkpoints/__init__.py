"""Atomic, checksummed checkpoints that any layout can read."""
