import subprocess
import sys

import psutil
import pytest

from tracer.parallel import cores

BUSY = """
import os, time
from tracer.parallel import parallel_map
list(parallel_map(lambda _: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(200)), range(2), large=True))
"""


@pytest.mark.skipif(cores() < 2 or sys.platform == "win32", reason="nothing would be forked")
def test_workers_end_when_their_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()
    _, alive = psutil.wait_procs(workers, timeout=20)
    running = [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE]
    for worker in running:
        worker.kill()
    assert running == []
