"""What every step leans on: settings, errors, scratch space and worker pools."""
