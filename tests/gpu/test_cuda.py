"""What only CUDA has."""

import gc

import pytest
from support import gpus

import coldpress as T
from coldpress.utils.data import DataLoader, TensorDataset
from coldpress.utils.dlpack import to_dlpack


def test_what_scripts_ask(cuda):
    assert T.cuda.is_available() and T.cuda.is_initialized() and T.accelerator.current_accelerator().type == "cuda"
    properties = T.cuda.get_device_properties(0)
    assert (properties.name, (properties.major, properties.minor)) == (
        T.cuda.get_device_name(),
        T.cuda.get_device_capability(),
    )
    assert 0 < T.cuda.mem_get_info()[0] <= properties.total_memory
    x = T.ones(2).cuda()
    assert x.is_cuda and x.type() == "torch.cuda.FloatTensor" and isinstance(x, T.cuda.FloatTensor)
    assert T.ones(2).type(T.cuda.LongTensor).device == T.cuda.FloatTensor([1]).device == x.device
    start, end = T.cuda.Event(enable_timing=True), T.cuda.Event(enable_timing=True)
    start.record()
    with T.cuda.stream(side := T.cuda.Stream()):
        x += 1
    T.cuda.current_stream().wait_stream(side)
    end.record()
    T.cuda.synchronize()
    assert end.query() and start.elapsed_time(end) > 0


def test_pinned_batches_arrive_while_kernels_run(cuda):
    rows = T.arange(8.0).view(8, 1).expand(8, 1 << 18)
    totals = []
    for (batch,) in DataLoader(TensorDataset(rows), 2, pin_memory=True):
        assert batch.is_pinned()
        totals.append(batch.to("cuda", non_blocking=True).mean())
    assert [total.item() for total in totals] == [0.5, 2.5, 4.5, 6.5]


def test_two_devices(cuda):
    if T.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    x = T.arange(4.0, device="cuda:0", requires_grad=True)
    with T.cuda.device(1):
        there = (x * 2).to("cuda")
        assert (there.device.index, T.cuda.current_device()) == (1, 1)
    with pytest.raises(RuntimeError, match="same device"):
        x + there
    (there * there).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == (cuda, [0, 8, 16, 24])


@pytest.mark.parametrize("dtype", [T.float32, T.bfloat16, T.bool], ids=str)
def test_dlpack_shares_memory(cuda, dtype):
    x = T.zeros(3, 4, dtype=dtype, device=cuda)[1:].T
    assert x.__dlpack_device__() == (2, 0)
    twins = [T.from_dlpack(x), T.from_dlpack(to_dlpack(x))]
    x.fill_(1)
    del x
    gc.collect()
    T.zeros(3, 4, dtype=dtype, device=cuda)
    for twin in twins:
        assert (twin.device, twin.dtype, twin.stride(), twin.tolist()) == (cuda, dtype, (1, 4), [[1, 1]] * 4)


@pytest.mark.parametrize("peer", ["torch", "cupy"])
def test_dlpack_with_peers(cuda, peer):
    other = pytest.importorskip(peer)
    if gpus.uses_standin or not other.cuda.is_available():
        pytest.skip(f"{peer} has no GPU")
    x = T.arange(6.0, device=cuda)
    theirs = other.from_dlpack(x * 2)
    theirs += 1
    assert (T.from_dlpack(theirs) - x).tolist() == [1, 2, 3, 4, 5, 6]
