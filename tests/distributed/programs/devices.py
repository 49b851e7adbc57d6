"""Training on a GPU against the CPU: on OpenCL through the host's memory, or on the stand-ins for CUDA and NCCL."""

import copy

from support import gpus
from support.ranks import raises, run_cases

import coldpress as T
import coldpress.distributed as dist
import coldpress.distributed.checkpoint as dcp
from coldpress import nn
from coldpress.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from coldpress.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

DEVICE = "cuda" if gpus.uses_standin else "opencl"
if gpus.uses_standin:
    from support import standin
    from support.standin import driver, nccl

    standin.install()
    nccl.install()


def trained(model, x, compiled=False):
    optimizer = T.optim.SGD(model.parameters(), 0.1)

    def step():
        optimizer.zero_grad()
        model(x).sin().mean().backward()
        optimizer.step()

    step = T.compile(step, disable=not compiled)
    for _ in range(5):
        step()
    return list(get_model_state_dict(model, options=StateDictOptions(full_state_dict=True)).values())


def check(wrap, compiled, norm=nn.Identity, tolerance=1e-5):
    plain, x = nn.Sequential(nn.Linear(3, 5, bias=False), norm(5), nn.Linear(5, 2)), T.randn(8, 3)
    model = wrap(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)).to(DEVICE))
    got = trained(model, x.chunk(dist.get_world_size())[dist.get_rank()].to(DEVICE), compiled)
    assert all(each.grad.device.type == DEVICE for each in model.parameters())
    gpus.assert_close(got, trained(plain, x), tolerance)
    return model


def case_data_parallel(_):
    for compiled in (False, True):
        check(nn.parallel.DistributedDataParallel, compiled)
    assert not gpus.uses_standin or driver.calls["ncclAllReduce"] == 10


def case_in_bfloat16_with_batch_norm(_):
    def wrap(model):
        (model := nn.parallel.DistributedDataParallel(model)).register_comm_hook(None, bf16_compress_hook)
        return model

    check(wrap, True, nn.BatchNorm1d, 1e-2)


def case_sharded(folder):
    model = check(dist.fsdp.fully_shard, True)
    dcp.save({"model": model}, checkpoint_id=folder)
    before = model[0].weight.full_tensor()
    nn.init.zeros_(model[0].weight)
    dcp.load({"model": model}, checkpoint_id=folder)
    assert T.equal(model[0].weight.full_tensor(), before)
    assert not gpus.uses_standin or driver.calls["ncclReduceScatter"] == 5


def case_collectives(_):
    rank = dist.get_rank()
    dist.all_to_all_single(out := T.empty(2, device=DEVICE), T.tensor([rank, 10.0 + rank], device=DEVICE))
    assert out.tolist() == [10 * rank, 10 * rank + 1]
    dist.all_reduce(bits := T.tensor([1 << rank], device=DEVICE), dist.ReduceOp.BOR)  # which NCCL lacks
    assert bits.item() == 3
    dist.recv(out, 0) if rank else dist.send(out, 1)
    assert out.tolist() == [0, 1]
    if gpus.uses_standin:
        with raises(dist.DistError, r"rank 1 called all_reduce\(SUM\) of float32\[1\].* through NCCL"):
            dist.all_reduce(T.ones(1, device=DEVICE if rank else "cpu"))


run_cases(globals(), "nccl" if gpus.uses_standin else "mpi")
