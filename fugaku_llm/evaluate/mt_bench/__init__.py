"""Japanese MT-Bench, in the file formats of FastChat."""
