"""What follows from a fit: errors, intervals, scores and validation."""
