"""One module for each part of the workflow: its hashes, and its nodes in the graph."""
