"""HTTP: routes, access rules, replies and pages."""
