"""One step of training on DeepSpeed, which no other package imports."""
