"""Runs side by side, scored on one text that none of them trained on."""
