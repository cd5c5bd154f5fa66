"""The one exception that means "bad usage or input": the command prints it and exits with status 2."""


class TracerError(Exception):
    """Its message names the cause and, where there is one, the remedy."""
