"""What exists only on a Tofu machine: Fujitsu MPI's topology query and its rank map file."""
