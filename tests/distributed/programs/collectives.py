"""Each collective, against what every rank can work out for itself."""

import datetime
import functools
import operator
import os
import time

import numpy as np
from support.ranks import raises, run_cases

import coldpress as T
import coldpress.distributed as dist
from coldpress._compiler import history

Op = dist.ReduceOp


def place():
    return dist.get_rank(), dist.get_world_size()


def values(rank, count, dtype=T.float32):
    return T.tensor(np.random.default_rng(rank).integers(1, 6, count)).to(dtype)


def case_variables(_):
    rank, size = place()
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    assert [int(os.environ[name]) for name in names] == [rank, size, rank, size]
    assert dist.group.WORLD.size() == size and dist.get_backend() == "mpi"


def case_reductions(_):
    rank, size = place()
    rules = {Op.SUM: np.add, Op.PRODUCT: np.multiply, Op.MIN: np.minimum, Op.MAX: np.maximum}
    bitwise = {Op.BAND: operator.and_, Op.BOR: operator.or_, Op.BXOR: operator.xor}
    for count in (0, 1, 1000, 2_500_001):  # the last goes in several pieces
        for dtype, table in ((T.float32, rules), (T.int64, rules | bitwise if count < 2000 else {})):
            for op, rule in table.items():
                dist.all_reduce(x := values(rank, count, dtype), op)
                assert np.array_equal(x, functools.reduce(rule, [values(r, count, dtype).numpy() for r in range(size)]))
    dist.all_reduce(x := T.tensor(float(rank)), Op.AVG)
    assert x.item() == (size - 1) / 2
    dist.all_reduce(x := T.tensor([rank == 1, False]))
    assert x.tolist() == [True, False]
    dist.all_reduce(x := T.tensor([1j * rank]))
    assert x.item() == 1j * sum(range(size))
    dist.reduce(x := T.tensor(rank + 1), dst=1)
    assert x.item() == (sum(range(size + 1)) if rank == 1 else rank + 1)


def case_every_rank_gets_the_same_bits(_):
    rank, size = place()
    for count in (100, 300_000):
        everyones = [T.tensor(np.random.default_rng(r).standard_normal(count, np.float32)) for r in range(size)]
        for dtype in (T.float32, T.bfloat16):
            dist.all_reduce(x := everyones[rank].to(dtype, copy=True))
            dist.all_gather(found := [T.empty_like(x) for _ in range(size)], x)
            assert all(T.equal(x, other) for other in found)
            exact = sum(each.to(dtype).double() for each in everyones)
            assert T.allclose(x.double(), exact, rtol=2**-8 if dtype is T.bfloat16 else 0, atol=2e-6)


def case_broadcast_and_gathers(_):
    rank, size = place()
    for count in (3, 1_500_001):
        dist.broadcast(x := values(rank, count), size - 1)
        assert T.equal(x, values(size - 1, count))
        dist.all_gather_into_tensor(whole := T.empty(size, count), values(rank, count))
        assert T.equal(whole, T.stack([values(r, count) for r in range(size)]))
        dist.reduce_scatter_tensor(part := T.empty(count), whole * (rank + 1))
        assert T.equal(part, whole[rank] * sum(range(size + 1)))
    dist.all_gather(uneven := [T.empty(r) for r in range(size)], values(rank, rank))
    assert all(T.equal(x, values(r, r)) for r, x in enumerate(uneven))
    dist.reduce_scatter(part := T.empty(2), [T.full((2,), rank * r * 1.0) for r in range(size)], Op.MAX)
    assert part.tolist() == [rank * (size - 1)] * 2
    parts = [T.empty(2) for _ in range(size)] if rank == 1 else None
    dist.gather(values(rank, 2), parts, dst=1)
    dist.scatter(back := T.empty(2), parts, src=1)
    assert T.equal(back, values(rank, 2))
    out = T.empty(size * rank, dtype=T.int64)
    dist.all_to_all_single(out, T.full((sum(range(size)),), rank), [rank] * size, list(range(size)))
    assert out.tolist() == [r for r in range(size) for _ in range(rank)]


def case_views_and_parameters(_):
    rank, size = place()
    grid = T.full((3, 4), float(rank))
    dist.all_reduce(grid.t()[1::2])
    assert grid[0].tolist() == [rank, sum(range(size))] * 2
    weight = T.nn.Parameter(T.full((2,), float(rank)))
    dist.broadcast(weight, 1)
    assert weight.tolist() == [1, 1]
    hidden = T.nn.functional.conv2d(T.ones(1, 2, 3, 3) * rank, T.arange(8.0).view(4, 2, 1, 1))
    dist.all_reduce(hidden)
    assert hidden[0, :, 0, 0].tolist() == [x * sum(range(size)) for x in (1, 5, 9, 13)]


def case_handles(_):
    rank, size = place()
    tensors = [T.full((5,), float(rank + n)) for n in range(4)]
    handles = [dist.all_reduce(x, async_op=True) for x in tensors]
    while not handles[0].is_completed():
        time.sleep(0.001)
    assert tensors[0][0] == sum(range(size))
    assert handles[2].get_future().then(lambda future: future.value()[0] * 2).wait()[0] == 2 * tensors[2][0]
    dist.barrier()
    assert [x[0].item() for x in tensors] == [sum(range(size)) + size * n for n in range(4)]
    if rank == 0:
        late = dist.barrier(async_op=True)
        with raises(dist.DistError, "barrier had not ended after 0.01 s"):
            late.wait(datetime.timedelta(seconds=0.01))
        for other in range(1, size):
            dist.send(T.zeros(1), other)
        assert late.wait()
    else:
        dist.recv(T.zeros(1), 0)
        dist.barrier()


def case_letters(_):
    rank, size = place()
    after, before = (rank + 1) % size, (rank - 1) % size
    for count in (2, 1_200_000):
        got = [T.empty(count), T.empty(count)]
        calls = [dist.P2POp(dist.isend, values(rank, count) * n, after, tag=n) for n in (1, 2)]
        calls += [dist.P2POp(dist.irecv, got[n - 1], before, tag=n) for n in (2, 1)]
        for work in dist.batch_isend_irecv(calls):
            work.wait()
        assert T.equal(got[0], values(before, count)) and T.equal(got[1], 2 * got[0])
    if rank == 0:
        assert {(dist.recv(x := T.empty(()), tag=7), x.item()) for _ in range(1, size)} == {
            (r, -r) for r in range(1, size)
        }
        assert dist.recv_object_list(items := [None], 1) == 1 and items == [{"a": 1}]
    else:
        dist.send(T.tensor(-1.0 * rank), 0, tag=7)
    if rank == 1:
        dist.send_object_list([{"a": 1}], 0)


def case_objects(_):
    rank, size = place()
    dist.all_gather_object(found := [None] * size, {"名": "x" * rank})
    assert found == [{"名": "x" * r} for r in range(size)]
    dist.broadcast_object_list(items := [rank, T.tensor([rank])], src=1)
    assert items[0] == items[1].item() == 1
    dist.gather_object(rank, found if rank == 0 else None)
    dist.scatter_object_list(items, found[::-1] if rank == 0 else None)
    assert items[0] == size - 1 - rank


def case_groups(_):
    rank, size = place()
    pair = dist.new_group([size - 1, 1] if size > 2 else [1])
    members = sorted({1, size - 1})
    dist.all_reduce(x := T.tensor(rank), group=pair)
    dist.broadcast(y := T.tensor(rank), size - 1, group=pair)
    assert (x.item(), y.item()) == ((sum(members), size - 1) if rank in members else (rank, rank))
    assert dist.get_rank(pair) == (members.index(rank) if rank in members else -1)
    if rank in members:
        assert dist.get_global_rank(pair, 0) == 1 and dist.get_process_group_ranks(pair) == members
        with raises(ValueError, "src is 0, which is not part of the group"):
            dist.broadcast(y, 0, group=pair)
    mesh = dist.init_device_mesh("cpu", (1, size), mesh_dim_names=("outer", "inner"))
    assert (mesh["inner"].get_local_rank(), mesh.size(0)) == (rank, 1)


def case_collectives_are_steps_of_one_plan(_):
    rank, size = place()

    @T.compile
    def step(x):
        y = x * 2
        work = dist.all_reduce(y, async_op=True)
        dist.broadcast(z := x + 1, 0)
        work.wait()
        dist.all_gather(parts := list(T.empty(size, 3)), y + z + rank)
        return T.stack(parts)

    history.counts.clear()
    for n in range(4):
        expected = [[2 * (sum(range(size)) + size * n) + n + 1 + r] * 3 for r in range(size)]
        assert step(T.full((3,), float(rank + n))).tolist() == expected
    assert (history.counts["flushes"], history.counts["plans"]) == (4, 1)


def case_a_barrier_is_not_put_off(folder):
    @T.compile
    def step():
        if dist.get_rank() == 0:
            time.sleep(0.1)
            folder.mkdir()
        dist.barrier()
        return folder.exists()

    assert step()


def case_disagreements_raise_everywhere_and_the_job_goes_on(_):
    rank, size = place()
    with raises(
        dist.DistError, r"0( and 2|, 2 and 3)? called all_reduce\(SUM\) of float32\[2\]; rank 1 called .*32\[3\]"
    ):
        dist.all_reduce(T.ones(3 if rank == 1 else 2))
    with raises(dist.DistError, "rank 1 called barrier"):
        dist.barrier() if rank == 1 else dist.all_reduce(T.ones(1))
    with raises(dist.DistError, "MAX"):
        dist.all_reduce(T.ones(1), Op.MAX if rank else Op.SUM)
    with raises(dist.DistError, r"int64\[1\]"):
        dist.all_reduce(T.ones(1, dtype=T.int64 if rank else T.float64))
    with raises(dist.DistError, "from rank 0; rank 1 called .* from rank 1"):
        dist.broadcast(T.ones(1), rank)
    with raises(dist.DistError, "expecting 4 bytes from rank 1, which sends 8"):
        dist.all_to_all([T.ones(1)] * size, [T.ones(1 + (rank == 1 and r == 0)) for r in range(size)])
    with raises(dist.DistError, r"new_group\(\[1\]"):
        dist.new_group([rank])
    if rank < 2:
        with raises(dist.DistError, "send or recv of 2 float32; rank 1 called send or recv of 3 float32"):
            dist.recv(T.ones(3), 0) if rank else dist.send(T.ones(2), 1)
    dist.all_reduce(x := T.ones(1))
    assert x.item() == size


def case_bad_arguments(_):
    rank, size = place()
    for kind, pattern, call in (
        (TypeError, "tensor", lambda: dist.all_reduce([1.0])),
        (TypeError, "op must be a ReduceOp", lambda: dist.all_reduce(T.ones(1), "sum")),
        (ValueError, "AVG is not defined for .*int64", lambda: dist.all_reduce(T.tensor(1), Op.AVG)),
        (ValueError, "BOR is not defined", lambda: dist.all_reduce(T.ones(1), Op.BOR)),
        (RuntimeError, "share their memory", lambda: dist.all_reduce(T.ones(1).expand(3))),
        (ValueError, f"src is {size}", lambda: dist.broadcast(T.ones(1), size)),
        (ValueError, "one for each rank", lambda: dist.all_gather([], T.ones(1))),
        (ValueError, "cannot be cut", lambda: dist.all_gather_into_tensor(T.ones(size + 1), T.ones(1))),
        (ValueError, "itself", lambda: dist.send(T.ones(1), rank)),
        (ValueError, "tag must be", lambda: dist.isend(T.ones(1), (rank + 1) % size, tag=-1)),
        (ValueError, "distinct", lambda: dist.new_group([0, 0])),
        (ValueError, "twice", dist.init_process_group),
    ):
        with raises(kind, pattern):
            call()


def case_waiting_does_not_spin(_):
    """Returns the share of a core that a waiting rank used."""
    dist.barrier()
    start, used = time.monotonic(), time.process_time()
    if dist.get_rank() == 0:
        time.sleep(1)
    dist.barrier()
    return (time.process_time() - used) / (time.monotonic() - start)


def case_starting_again(_):
    dist.destroy_process_group()
    with raises(ValueError, "has not been initialized"):
        dist.barrier()
    with raises(dist.DistError, "use `coldpress launch -n 9 SCRIPT`"):
        dist.init_process_group(world_size=9)
    dist.init_process_group("gloo", "env://", rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))
    dist.all_reduce(x := T.ones(1))
    assert x.item() == dist.get_world_size()


run_cases(globals())
