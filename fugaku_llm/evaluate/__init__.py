"""Scoring and sampling an exported model, through Transformers."""
