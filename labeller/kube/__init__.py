"""The only code that sends requests to the API server."""
