"""`resumable.py FOLDER [FAULT]`: two epochs that go on from a checkpoint. At first, the last rank has a fault.

It leaves the weights, and the samples of each step as they were last trained on.
"""

import os
import signal
import sys
import time
from pathlib import Path

import coldpress as T
import coldpress.distributed as dist
import coldpress.distributed.checkpoint as dcp
from coldpress import nn
from coldpress.utils import data

folder, fault = Path(sys.argv[1]), [*sys.argv[2:], None][0]
dist.init_process_group()
rank, is_first_attempt = dist.get_rank(), os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0"
T.manual_seed(0)
samples = data.TensorDataset(T.randn(70, 200), T.randn(70, 1), T.arange(70))
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(200, 300), nn.Tanh(), nn.Linear(300, 1)))
optimizer = T.optim.Adam(model.parameters(), 0.01)
state = {"model": model, "optimizer": optimizer, "step": 0}
if dcp.exists(folder / "checkpoint"):
    dcp.load(state, checkpoint_id=folder / "checkpoint")
print("starting at step", state["step"])

sampler = data.DistributedBatchSampler(samples, 16)
while state["step"] < 2 * sampler.batches_per_epoch:
    sampler.set_epoch(*divmod(state["step"], sampler.batches_per_epoch))
    for x, y, numbers in data.DataLoader(samples, batch_sampler=sampler):
        if fault and is_first_attempt and state["step"] == 7 and rank == dist.get_world_size() - 1:
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            (folder / "waiting").touch()
            while not (folder / "go on").exists():
                time.sleep(0.01)
        optimizer.zero_grad()
        dist.global_mean(nn.functional.mse_loss(model(x), y), len(x)).backward()
        optimizer.step()
        (folder / f"samples-{state['step']}-{rank}").write_text(" ".join(map(str, numbers.tolist())))
        state["step"] += 1
        if state["step"] % 3 == 0:
            dcp.save(state, checkpoint_id=folder / "checkpoint")
if rank == 0:
    T.save(model.module.state_dict(), folder / "weights.pt")
