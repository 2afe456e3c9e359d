"""What `doctor` says: whether an account and its interpreters are ready for a config."""
