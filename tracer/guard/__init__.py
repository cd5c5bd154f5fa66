"""Guardrails: the model only asks, and a policy decides. One judge serves every place where a call can be stopped."""
