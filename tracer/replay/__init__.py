"""Answering model requests from a saved run."""
