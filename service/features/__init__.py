"""What the service offers. Each folder has its routes and their use cases."""
