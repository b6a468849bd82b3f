"""The formula language: from its text to the options and the terms that it stands for."""
