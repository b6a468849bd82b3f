"""What every route shares: the request, the reply, access and OpenAPI."""
