"""The server. Each subpackage is one step of a request; docs/architecture.md has the map."""
