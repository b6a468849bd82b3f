"""One module for each contestant. Each runs in that contestant's own environment."""
