"""Training on several ranks, against one process that has the combined batch. Everything is float64."""

import copy
import functools
import gc
import hashlib

import numpy as np
from support.ranks import raises, run_cases

import coldpress as T
import coldpress.distributed as dist
import coldpress.distributed.checkpoint as dcp
from coldpress import nn
from coldpress._compiler import history
from coldpress._ranks import courier
from coldpress.distributed.algorithms.ddp_comm_hooks import default_hooks
from coldpress.distributed.checkpoint import state_dict as states
from coldpress.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from coldpress.distributed.optim import ZeroRedundancyOptimizer
from coldpress.nn.parallel import DistributedDataParallel
from coldpress.utils.checkpoint import checkpoint
from coldpress.utils.data import DistributedBatchSampler

T.set_default_dtype(T.float64)
WHOLE = states.StateDictOptions(full_state_dict=True)
IMAGES = T.tensor(np.random.default_rng(0).standard_normal((55, 2, 4, 4)))
LABELS = T.tensor(np.random.default_rng(1).integers(0, 3, 55))
STEPS, BATCH = 20, 12  # an epoch is four batches of 12 and one of 7


def network(seed=0):
    T.manual_seed(seed)
    features = nn.Sequential(nn.Conv2d(2, 5, 3, padding=1, bias=False), nn.BatchNorm2d(5), nn.ReLU(), nn.Flatten())
    return nn.Sequential(features, nn.Sequential(nn.Linear(80, 7), nn.Tanh()), nn.Linear(7, 3))


def spread(how):
    """Each rank starts from other weights, and must be given rank 0's."""
    model = nn.SyncBatchNorm.convert_sync_batchnorm(network(dist.get_rank()))
    if how == "sharded":
        model = fully_shard(nn.Sequential(*map(fully_shard, model[:2]), model[2]))
    else:
        model = DistributedDataParallel(model, bucket_cap_mb=0.001)
    if how == "zero":
        return model, ZeroRedundancyOptimizer(model.parameters(), T.optim.AdamW, lr=0.01)
    return model, T.optim.AdamW(model.parameters(), 0.01)


def train(model, optimizer, steps, alone=False, compiled=False):
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss = loss if alone else dist.global_mean(loss, len(y))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss.detach()

    step, losses = T.compile(step, disable=not compiled), []
    sampler = DistributedBatchSampler(IMAGES, BATCH, *((1, 0) if alone else ()))
    for number in steps:
        sampler.set_epoch(*divmod(number, sampler.batches_per_epoch))
        indices = T.tensor(next(iter(sampler)))
        losses.append(step(IMAGES[indices], LABELS[indices]).item())
    return losses


@functools.cache
def reference():
    model = network()
    losses = train(model, T.optim.AdamW(model.parameters(), 0.01), range(STEPS), alone=True)
    assert sum(losses[-5:]) < 0.8 * sum(losses[:5])
    return model.state_dict(), losses


def difference(ours, theirs):
    assert ours.keys() == theirs.keys()
    return max((ours[name] - theirs[name]).abs().max().item() for name in ours)


def verdict(model):
    state = states.get_model_state_dict(model, options=WHOLE)
    digest = hashlib.sha256(b"".join(x.numpy().tobytes() for x in state.values())).hexdigest()
    return {"difference": difference(state, reference()[0]), "digest": digest}


def like_one_process(how, compiled):
    model, optimizer = spread(how)
    history.counts.clear()
    assert np.allclose(train(model, optimizer, range(STEPS), compiled=compiled), reference()[1], rtol=0, atol=1e-9)
    if compiled:
        assert history.counts["flushes"] == STEPS and history.counts["plan runs"] > STEPS // 2
    return verdict(model)


def case_same_eagerly(_):
    return like_one_process("whole", False)


def case_same_compiled(_):
    return like_one_process("whole", True)


def case_same_with_sharded_state(_):
    return like_one_process("zero", False)


def case_same_with_sharded_state_compiled(_):
    return like_one_process("zero", True)


def case_same_sharded(_):
    return like_one_process("sharded", False)


def case_same_sharded_compiled(_):
    return like_one_process("sharded", True)


def case_same_through_checkpoints_of_every_kind(folder):
    """The run changes hands every four steps, and one of its holders is a lone process."""
    for number, how in enumerate(("sharded", "zero", "alone", "sharded", "whole")):
        alone = how == "alone"
        model, optimizer = (lone := network(5), T.optim.AdamW(lone.parameters(), 1)) if alone else spread(how)
        if number:
            dcp.load({"model": model, "optimizer": optimizer}, checkpoint_id=folder, no_dist=alone)
        train(model, optimizer, range(4 * number, 4 * number + 4), alone)
        dcp.save({"model": model, "optimizer": optimizer}, checkpoint_id=folder)
    return verdict(model)


def case_same_through_named_state_dicts(folder):
    for number, how in enumerate(("zero", "sharded", "sharded", "zero")):
        model, optimizer = spread(how)
        if number == 1:
            saved = dict(zip(("model", "optimizer"), states.get_state_dict(model, optimizer)))
            dcp.load(saved, storage_reader=dcp.FileSystemReader(folder))
        if number:
            states.set_state_dict(
                model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
            )
        train(model, optimizer, range(5 * number, 5 * number + 5))
        both = states.get_state_dict(model, optimizer, options=WHOLE if number else None)
        saved = dict(zip(("model", "optimizer"), both))
        dcp.save(saved, storage_writer=dcp.FileSystemWriter(folder))
    return verdict(model)


def own(tensor):
    return tensor[: 4 * dist.get_world_size()][dist.get_rank() :: dist.get_world_size()]


def gradients(model):
    whole = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
    return {name: x.full_tensor() if hasattr(x, "full_tensor") else x for name, x in whole.items()}


def plain_gradients(model, loss_of):
    """What one process gets from the mean of `loss_of(model, rank)`."""
    (sum(loss_of(model, rank) for rank in range(dist.get_world_size())) / dist.get_world_size()).backward()
    return gradients(model)


def rows(rank):
    return IMAGES[4 * rank : 4 * rank + 4, 0, 0]


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.odd, self.never, self.frozen, self.last = (nn.Linear(4, 4) for _ in range(5))
        self.frozen.requires_grad_(False)
        self.last.weight, self.gain = self.first.weight, nn.Parameter(T.tensor(2.0))

    def forward(self, x, rank):
        x = checkpoint(lambda x: self.frozen(self.first(x).tanh()).tanh(), x)
        return (self.last(self.odd(x) if rank % 2 else x) * self.gain).square().mean()


def case_unused_tied_frozen_and_checkpointed_parameters(_):
    plain, rank = Branches(), dist.get_rank()
    twins = [copy.deepcopy(plain) for _ in range(5)]
    expected = plain_gradients(plain, lambda model, rank: model(rows(rank), rank))
    assert "never.weight" not in expected
    fully_shard(twins[4].last)
    models = [DistributedDataParallel(x, bucket_cap_mb=0) for x in twins[:2]]
    models += [fully_shard(twins[2]), fully_shard(twins[3], reshard_after_forward=False), fully_shard(twins[4])]
    for number, (model, twin) in enumerate(zip(models, twins)):
        for _ in range(3):
            model.zero_grad()
            T.compile(model, disable=number not in (1, 4))(rows(rank), rank).backward()
            assert difference(gradients(twin), expected) < 1e-14


def case_no_sync_and_accumulation(_):
    plain, rank = nn.Linear(4, 2), dist.get_rank()
    model = DistributedDataParallel(copy.deepcopy(plain))
    expected = plain_gradients(plain, lambda model, rank: model(rows(rank)).square().sum() + model(rows(rank)).sum())
    with model.no_sync():
        model(rows(rank)).sum().backward()
        assert T.equal(model.module.weight.grad[0], rows(rank).sum(0))
    model(rows(rank)).square().sum().backward()
    assert difference(gradients(model.module), expected) < 1e-13
    model.zero_grad(set_to_none=False)
    out = model(rows(rank))
    out.sum().backward(retain_graph=True)
    out.square().sum().backward()
    assert difference(gradients(model.module), expected) < 1e-13


def case_buckets_leave_during_the_backward_pass(_):
    """An effect notes when the first layer's gradient is really computed, which in a plan is not when Python runs."""
    from coldpress._ops.effects import effect

    log, submit = [], courier.Courier.submit

    class Noted(T.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            effect(lambda *_: log.append("first layer"), [grad])
            return grad

    layers = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3)))
    layers[0].register_forward_hook(lambda module, inputs, out: Noted.apply(out))
    model = DistributedDataParallel(layers, bucket_cap_mb=0)
    courier.Courier.submit = lambda self, *args: (log.append("bucket"), submit(self, *args))[1]
    try:
        for compiled in (False, True):
            step = T.compile(lambda: model(rows(0)).square().sum().backward(), disable=not compiled)
            for _ in range(3):
                log.clear()
                model.zero_grad()
                step()
            assert log == ["bucket", "bucket", "first layer", "bucket"], (compiled, log)
    finally:
        courier.Courier.submit = submit


def case_hooks(_):
    plain, rank = nn.Linear(4, 2).float(), dist.get_rank()

    def loss_of(model, rank):
        return model(rows(rank).float()).square().sum()

    def halved(state, bucket):
        return default_hooks.allreduce_hook(None, bucket).then(lambda future: future.value() * state)

    twins = [DistributedDataParallel(copy.deepcopy(plain)) for _ in range(2)]
    expected = plain_gradients(plain, loss_of)["weight"]
    twins[0].register_comm_hook(None, default_hooks.bf16_compress_hook)
    twins[1].register_comm_hook(0.5, halved)
    for twin in twins:
        loss_of(twin, rank).backward()
    narrow, half = (twin.module.weight.grad for twin in twins)
    assert narrow.dtype is T.float32 and T.equal(narrow, narrow.bfloat16().float()) and not T.equal(narrow, expected)
    assert T.allclose(narrow, expected, atol=expected.abs().max().item() / 100) and T.allclose(half * 2, expected)


def case_sharded_in_half_precision_and_over_a_grid(_):
    plain, rank, size = nn.Linear(4, 5), dist.get_rank(), dist.get_world_size()
    narrow = fully_shard(copy.deepcopy(plain), mp_policy=MixedPrecisionPolicy(T.float32, output_dtype=T.float64))
    grid = fully_shard(copy.deepcopy(plain), mesh=dist.init_device_mesh("cpu", (2, 2) if size == 4 else (size, 1)))
    expected = plain_gradients(plain, lambda model, rank: model(rows(rank)).square().sum())
    for model, least, most in ((narrow, 1e-9, 1e-4), (grid, 0, 1e-13)):
        model(rows(rank)).square().sum().backward()
        assert least <= difference(gradients(model), expected) < most


def case_a_rank_with_an_empty_batch(_):
    plain, rank = network(), dist.get_rank()
    model = DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(network()))
    nn.functional.cross_entropy(plain(IMAGES[:5]), LABELS[:5]).backward()
    bounds = (0, 0, 5) if dist.get_world_size() == 2 else (0, 0, 1, 5, 5)
    part = slice(bounds[rank], bounds[rank + 1])
    dist.global_mean(nn.functional.cross_entropy(model(IMAGES[part]), LABELS[part]), len(LABELS[part])).backward()
    assert difference(gradients(model.module), gradients(plain)) < 1e-13
    assert difference(model.module.state_dict(), plain.state_dict()) < 1e-13


def case_sync_batch_norm_in_float32(_):
    x = (IMAGES[: 4 * dist.get_world_size()] + 30).float().requires_grad_()
    part, plain, ours = own(x.detach()).requires_grad_(), nn.BatchNorm2d(2).float(), nn.SyncBatchNorm(2).float()
    plain(x).sin().sum().backward()
    ours(part).sin().sum().backward()
    assert T.allclose(part.grad, own(x.grad), atol=1e-4) and T.allclose(ours.running_var, plain.running_var)


def case_buffers_follow_rank_0(_):
    model, plain = DistributedDataParallel(nn.BatchNorm1d(4)), nn.BatchNorm1d(4)
    model(rows(dist.get_rank())).sum().backward()
    plain(rows(0))
    assert difference(model.module.state_dict(), plain.state_dict()) == 0
    if dist.get_rank() == 0:  # neither of these may need the other ranks
        with T.no_grad():
            copy.deepcopy(model).eval()(rows(0))
        model.eval()(rows(0))


def case_join(_):
    rank, size = dist.get_rank(), dist.get_world_size()
    model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
    optimizer, start = T.optim.SGD(model.parameters(), 1), model.module.weight.item()
    with model.join():
        for _ in range(rank + 1):
            optimizer.zero_grad()
            model(T.ones(1)).backward()
            optimizer.step()
    assert abs(model.module.weight.item() - start + sum(range(size + 1)) / size) < 1e-14


def case_a_parameter_that_is_thawed_later(_):
    layer = nn.Linear(4, 1)
    layer.weight.requires_grad_(False)
    model = DistributedDataParallel(layer)
    layer.weight.requires_grad_(True)
    model(T.full((4,), float(dist.get_rank()))).backward()
    assert layer.weight.grad.tolist() == [[(dist.get_world_size() - 1) / 2] * 4]


def case_sharded_optimizer_state_is_an_ordinary_state_dict(_):
    model, optimizer = spread("zero")
    scheduler = T.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    train(model, optimizer, range(1))
    scheduler.step()
    train(model, optimizer, range(1, 2))
    assert optimizer.optim.param_groups[0]["lr"] == 0.005 and len(optimizer.state) < 7
    with raises(RuntimeError, "has not been consolidated"):
        optimizer.state_dict()
    optimizer.consolidate_state_dict(1)
    if dist.get_rank() == 1:
        (plain := T.optim.AdamW(model.parameters())).load_state_dict(optimizer.state_dict())
        assert all(plain.state[x]["exp_avg"].shape == x.shape for x in model.parameters())


def case_models_that_differ(_):
    odd = dist.get_rank() == 1
    with raises(dist.DistError, r"rank 0 has weight: float64\[2, 4\], rank 1 has weight: float64\[3, 4\]"):
        DistributedDataParallel(nn.Linear(4, 2 + odd))
    with raises(dist.DistError, r"rank 0 has bias: float64\[2\], rank 1 has nothing more"):
        fully_shard(nn.Linear(4, 2, bias=not odd))
    with raises(dist.DistError, "rank 1 has weight: .*, not trained"):
        DistributedDataParallel(nn.Linear(4, 2).requires_grad_(not odd))
    with raises(ValueError, "Muon needs whole parameters"):
        T.optim.Muon(fully_shard(nn.Linear(4, 4, bias=False)).parameters())


def case_a_change_before_a_sharded_backward_pass_is_noticed(_):
    model = fully_shard(nn.Linear(4, 4))
    for changed in ("input", "weight"):
        out = model(x := T.ones(1, 4, requires_grad=True) * 1)
        with T.no_grad():
            (x if changed == "input" else model.weight).mul_(2)
        with raises(RuntimeError, "modified by an inplace operation"):
            out.sum().backward()


def case_an_overflow_in_one_shard_skips_the_step_in_all(_):
    model, scaler = fully_shard(nn.Linear(1, 4, bias=False)), T.amp.GradScaler("cpu", 4.0)
    before, optimizer = model.weight.full_tensor(), T.optim.SGD(model.parameters(), 1)
    scaler.scale(model(T.ones(1)) @ T.tensor([T.inf, 1, 1, 1])).backward()
    scaler.step(optimizer)
    scaler.update()
    assert T.equal(model.weight.full_tensor(), before) and scaler.get_scale() == 2


def case_a_checkpoint_that_fails_on_one_rank_fails_on_all(folder):
    model = fully_shard(nn.Linear(4, 4))
    dcp.save({"model": model, "step": 1}, checkpoint_id=folder)
    with raises(dcp.CheckpointException, "rank 1 cannot save .* not plain data"):
        dcp.save({"model": model, "step": 2} | ({"code": rows} if dist.get_rank() == 1 else {}), checkpoint_id=folder)
    with raises(dcp.CheckpointException, "all the ranks that share it must save it"):
        dcp.save({"model": model}, checkpoint_id=folder / str(dist.get_rank()), no_dist=True)
    dcp.load(state := {"model": model, "step": 0}, checkpoint_id=folder)
    assert state["step"] == 1


def bytes_of_tensors():
    gc.collect()
    return sum(x.size for x in gc.get_objects() if type(x) is T._core.storage.Storage)


def case_memory(_):
    """Of all tensors in the process: the share that sharding leaves, and the same between the two passes."""

    def held(sharded):
        before = bytes_of_tensors()
        model = nn.Sequential(*(nn.Sequential(nn.Linear(130, 130), nn.Tanh()) for _ in range(8)))
        if sharded:
            fully_shard([*model, model])
        optimizer, most = T.optim.Adam(model.parameters()), 0
        for _ in range(2):
            loss = model(T.ones(2, 130)).sum()
            between = bytes_of_tensors() - before
            loss.backward()
            optimizer.step()
            most = bytes_of_tensors() - before
        return most, between

    return [ours / plain for ours, plain in zip(held(True), held(False))]


run_cases(globals())
