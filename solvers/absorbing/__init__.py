"""Fixed effects: an intercept for each level of some factors, with no columns built for them."""
