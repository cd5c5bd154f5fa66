"""Answering a real agent's requests from a recording. This loads in every pytest run, so it imports nothing."""
