"""Sample agents, and the scripted model that they run against."""
