"""OpenTelemetry: reading traces of agents, and exporting runs as spans."""
