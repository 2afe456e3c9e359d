"""Which text is kept from training, to score the model on."""
