"""Typed settings, one file per section of the config."""
