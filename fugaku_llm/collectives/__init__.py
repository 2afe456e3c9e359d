"""Collectives for a torus network. Schedules, programs and the rank map need no torch."""
