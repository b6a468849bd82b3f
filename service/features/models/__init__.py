"""Stored models: versions, aliases, summaries and exports."""
