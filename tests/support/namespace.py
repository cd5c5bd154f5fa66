"""Running code where the only network is loopback."""

import functools
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

_UNSHARE = ["unshare", "-n" if os.name == "posix" and os.geteuid() == 0 else "-rn"]
_ALONE = [*_UNSHARE, "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]


@functools.cache
def allowed(*command):
    try:
        return subprocess.run([*_ALONE, *command], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def in_own_network(function, *needs):
    """Call a test module's function in a new network namespace. Skips if there is none, or `needs` fails in one."""
    if not allowed(*needs or ["true"]):
        pytest.skip("cannot set up a network namespace")
    code = f"import runpy; runpy.run_path({function.__code__.co_filename!r})[{function.__name__!r}]()"
    done = subprocess.run([*_ALONE, sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
