"""Benchmarks through lm-evaluation-harness. Only `harness`, `tasks` and `model` import it."""
