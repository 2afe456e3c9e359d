"""The Transformer's operators, on our C library or on plain PyTorch."""
