"""The stepper's front end, which the widget and the exported page share."""

from functools import cache
from importlib.resources import files

_SHARED = ("dom", "timeline", "detail", "chart", "keys", "stepper")


@cache
def script(host: str) -> str:
    """One JavaScript module. `host`, `widget` or `page`, names the file that connects the stepper to its data."""
    return "\n".join(_read(f"{name}.js") for name in (*_SHARED, host))


@cache
def styles() -> str:
    return _read("stepper.css")


def _read(name: str) -> str:
    return files("tracer.notebook").joinpath("web", name).read_text(encoding="utf-8")
