"""Writing a prediction as a reply: one module for each kind of format."""
