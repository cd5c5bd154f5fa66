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


GIVES_UP = """
import os
from tracer.parallel import prefetched
me = os.getpid()
def numbers():
    for number in range(6):
        if number == 3 and os.getpid() != me:
            os.kill(os.getpid(), 9)
        yield number, os.getpid() == me
with prefetched(numbers()) as ready:
    print(list(ready))
"""


@pytest.mark.skipif(cores() < 2 or sys.platform == "win32", reason="nothing would be forked")
def test_when_a_helper_is_killed_its_parent_goes_on_from_there():
    printed = subprocess.check_output([sys.executable, "-c", GIVES_UP], text=True)
    assert printed == f"{[(number, number >= 3) for number in range(6)]}\n"
