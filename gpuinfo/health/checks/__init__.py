"""The health checks. Each is a pure function of what was read, and is listed in the registry."""
