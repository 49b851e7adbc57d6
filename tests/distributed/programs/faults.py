"""`faults.py FAULT`: the last rank does something other than the all-reduce that the rest are in."""

import os
import signal
import sys
import time

import coldpress as T
import coldpress.distributed as dist


def load_slowly():
    time.sleep(600)


fault = sys.argv[1]
if fault == "absent" and os.environ["RANK"] == "1":
    time.sleep(600)
dist.init_process_group()
dist.barrier()
if dist.get_rank() < dist.get_world_size() - 1:
    dist.all_reduce(T.ones(1))
elif fault == "raises":
    raise KeyError("no such sample")
elif fault == "stalls":
    load_slowly()
elif fault == "freezes":
    os.kill(os.getpid(), signal.SIGSTOP)
elif fault == "receives":
    dist.recv(T.ones(1), 0)
