"""Models and jobs in SQLite or PostgreSQL, and the cache in front of them."""
