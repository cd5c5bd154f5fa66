"""The SQLite database."""

from tracer.store.connection import default_path
from tracer.store.listing import RunFilter
from tracer.store.store import Store

__all__ = ["RunFilter", "Store", "default_path"]
