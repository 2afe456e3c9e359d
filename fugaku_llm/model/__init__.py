"""The GPT, its tensor-parallel layers, and its weights in other forms."""
