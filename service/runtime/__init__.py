"""What every step leans on: settings, errors, workspace space and worker pools."""
