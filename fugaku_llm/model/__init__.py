"""Model families, the layers that they share, and their weights in other forms."""
