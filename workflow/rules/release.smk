# Model cards and GGUF.
