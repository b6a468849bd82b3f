"""Which columns a model uses, and how each is read."""
