"""A loopback HTTP proxy. Forwarding, recording, guarding and replay are handlers that wrap one another."""
