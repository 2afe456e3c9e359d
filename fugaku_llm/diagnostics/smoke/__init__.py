"""`doctor --smoke`: one job that tries on real nodes what a login node cannot show."""
