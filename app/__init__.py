"""The service: the event log, node memory and the HTTP API."""
