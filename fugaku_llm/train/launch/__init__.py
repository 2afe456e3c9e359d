"""Starting work on every rank, and finding out why it failed."""
