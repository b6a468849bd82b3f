"""What a model is, and how it is trained, stored and used."""
