"""Token files in Megatron's format, and the order in which training reads them."""
