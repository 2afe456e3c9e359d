"""Distributed pretraining on DeepSpeed. Planning and launching load no torch."""
