"""What every step leans on: settings, errors, workspaces and worker pools."""
