"""Starting a task on every rank, and finding out why it failed."""
