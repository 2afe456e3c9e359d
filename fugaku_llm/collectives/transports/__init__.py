"""What carries messages between global ranks, and runs compiled programs."""
