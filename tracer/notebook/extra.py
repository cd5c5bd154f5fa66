"""The notebook libraries are an extra, so their absence must explain itself."""

import json
import shlex
from importlib.metadata import distribution
from importlib.util import find_spec
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tracer.errors import TracerError


class MissingExtra(TracerError, ImportError):
    pass


def require(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(f"{purpose} needs {module}. Install the notebook extra: {install_command()}")


def install_command() -> str:
    """The project is not on PyPI, so the command names the place that this copy came from (PEP 610)."""
    origin = json.loads(distribution("loop-tracer").read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    if "vcs_info" in origin:
        return "pip install " + shlex.quote(f"loop-tracer[notebook] @ {origin['vcs_info']['vcs']}+{url.geturl()}")
    if url.scheme == "file":
        editable = "-e " * bool(origin.get("dir_info", {}).get("editable"))
        return f"pip install {editable}" + shlex.quote(f"{url2pathname(url.path)}[notebook]")
    return "pip install '.[notebook]', in a clone of the project"
