"""Where a value in a call or an answer came from."""

from tracer.analysis.provenance.index import Provenance
from tracer.analysis.provenance.origin import Kind, Near, Origin

__all__ = ["Kind", "Near", "Origin", "Provenance"]
