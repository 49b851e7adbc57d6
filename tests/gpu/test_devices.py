"""Moving between devices, and what goes wrong."""

import copy
import io
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import gpus

import coldpress as T
from coldpress import nn


def test_transfers_keep_values_strides_and_gradients(device):
    x = T.randn(4, 6, requires_grad=True)
    moved = x.T.to(device)
    assert (moved.device, moved.stride(), moved.is_cpu, moved.to(device) is moved) == (device, (1, 6), False, True)
    (moved[::2].cpu() * 3).sum().backward()
    assert x.grad.tolist() == [[3, 0] * 3] * 4 and x.grad.is_cpu
    assert moved.tolist() == x.T.tolist() and moved[1, 2].item() == x[2, 1].item()
    assert T.zeros(6, 4).copy_(moved).equal(x.T) and T.empty(0, 3).to(device).cpu().shape == (0, 3)
    assert repr(T.tensor([1.5], device=device)) == f"tensor([1.5000], device='{device}')"
    with pytest.raises(TypeError, match=r"Use Tensor.cpu\(\)"):
        moved.detach().numpy()
    assert np.array_equal(moved.numpy(force=True), x.detach().T)


def test_the_source_may_change_once_it_is_sent(device):
    for size in (10, 1 << 19):
        source, sent = T.empty(size), []
        for number in range(4):
            sent.append(source.fill_(number).to(device))
        assert [x.cpu().unique().tolist() for x in sent] == [[0], [1], [2], [3]]


def test_new_tensors_follow_their_model_or_the_default(device):
    x = T.ones(2, device=device)
    made = [
        x.new_zeros(1),
        x.new_tensor([1]),
        x.new(3),
        T.ones_like(x),
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
    ]
    with device:
        made += [T.tensor(1), T.arange(2), nn.Linear(2, 2).weight]
    assert {each.device for each in made} == {device} and T.tensor(1).is_cpu and x.new_zeros(1, device="cpu").is_cpu
    T.set_default_device(device)
    try:
        assert T.zeros(1).device == T.get_default_device() == device
    finally:
        T.set_default_device(None)


@pytest.mark.parametrize("wrap", [lambda function: function, T.compile], ids=["eager", "compiled"])
def test_mixed_devices_are_refused_but_scalars_and_indices_move(device, wrap):
    x, scale = T.ones(3, device=device), T.tensor(2.0, requires_grad=True)
    for mixing in (T.add, T.Tensor.add_, T.dot, lambda a, b: T.cat([a, b]), lambda a, b: b.mul_(a[0])):
        with pytest.raises(RuntimeError, match=f"same device, but found {device} and cpu"):
            wrap(mixing)(x, T.ones(3))
    result = wrap(lambda: (scale * x.add_(T.tensor(1.0)))[T.tensor([0, 2])][[1]])()
    result.sum().backward()
    assert (result.tolist(), scale.grad.item(), (x * 1j).tolist()) == ([4], 2, [2j] * 3)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_bad_index_raises_and_the_device_goes_on(device, compiled):
    table, total = T.ones(5, 2, device=device), T.zeros((), device=device)

    def add_rows(index):
        total.add_(table[index].sum())

    add_rows = T.compile(add_rows) if compiled else add_rows
    for turn in range(5):  # replayed, planned, and then as a graph
        add_rows(T.tensor([0, 4], device=device))
        with pytest.raises(IndexError, match="index 7 is out of bounds for dimension 0 with size 5"):
            add_rows(T.tensor([1, 7], device=device))
        assert total.item() == 4 * (turn + 1)


def test_running_out_of_memory_raises_and_the_device_goes_on(device):
    small = T.ones(1, device=device)
    for too_much in (lambda: T.empty(1 << 42, device=device), T.compile(lambda: small.expand(1 << 42) + 1)):
        with pytest.raises(T.cuda.OutOfMemoryError, match=f"out of memory: 16,384.00 GiB was asked of {device}"):
            too_much()
    assert (small + 1).item() == 2


def test_memory_is_reused_and_given_back(device, monkeypatch):
    T.cuda.empty_cache()
    before, reserved = T.cuda.memory_allocated(device), T.cuda.memory_reserved(device)
    monkeypatch.setattr(device._gpu.allocator, "limit", reserved + (6 << 20))
    address = T.empty(1 << 20, device=device).data_ptr()
    x = T.empty(1 << 20, device=device)
    assert (x.data_ptr(), T.cuda.memory_allocated(device)) == (address, before + (4 << 20))
    with pytest.raises(T.OutOfMemoryError):
        T.empty(1 << 20, device=device)
    del x
    T.empty(5 << 18, device=device)  # another size, for which the cache must be emptied
    T.cuda.empty_cache()
    assert T.cuda.memory_reserved(device) <= reserved


def test_ops_that_run_on_the_cpu_say_so(device):
    matrix = T.tensor([[2.0, 0], [0, 4]], device=device)
    with pytest.warns(UserWarning, match=f"det has no kernel for {device.type}") as warned:
        result = T.linalg.det(matrix)
    assert (result.device, result.item(), warned[0].filename) == (device, 8, __file__)


def test_cpu_work_within_a_compiled_step_does_not_split_it(device, planned):
    count, x = T.zeros(2), T.ones(2, device=device)

    @T.compile
    def step():
        y = x + 1
        count.add_(1)
        return y * 2

    assert [step().tolist() for _ in range(3)] == [[4, 4]] * 3
    assert (count.tolist(), planned["flushes"]) == ([3, 3], 3)


def test_a_plan_is_never_stale(device):
    weight = T.ones(3, device=device)
    scaled = T.compile(lambda x, factor: x * (weight + 1) * factor)
    for turn in range(6):
        weight.add_(turn % 3 == 2)
        x = T.full((3,), float(turn), device=device)
        assert scaled(x, turn + 0.5).tolist() == [turn * (weight[0].item() + 1) * (turn + 0.5)] * 3


def test_checkpoints(device):
    x = T.arange(6.0).to(device)
    for options in ({}, {"_use_new_zipfile_serialization": False}):
        T.save({"whole": x, "part": x[2:]}, file := io.BytesIO(), **options)
        places = {None: device if device.type == "cuda" else T.device("cpu"), "cpu": T.device("cpu"), device: device}
        for given, place in [*places.items(), (lambda storage, _: storage.to(device), device)]:
            found = T.load(io.BytesIO(file.getvalue()), map_location=given)
            found["whole"].add_(1)
            assert (found["part"].device, found["part"].tolist()) == (place, [3, 4, 5, 6])


def test_an_optimizers_state_follows_its_parameters(device):
    model = nn.Linear(2, 2)
    optimizer = T.optim.Adam(model.parameters())
    model(T.ones(2)).sum().backward()
    optimizer.step()
    model.to(device)
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    assert (model.weight.grad.device, optimizer.state[model.weight]["exp_avg"].device) == (device, device)


def test_threads_share_a_device(device):
    results, table = {}, T.arange(4.0).to(device)

    def work(number):
        try:
            results[number] = [table[T.tensor([number], device=device)].item() for _ in range(20)][-1]
        except IndexError:
            results[number] = "refused"

    threads = [threading.Thread(target=work, args=(number,)) for number in (1, 9, 3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert results == {1: 1, 9: "refused", 3: 3}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_is_told_why_it_cannot(device):
    x = T.ones(1, device=device)
    if not (child := os.fork()):
        try:
            x + 1
        except RuntimeError as error:
            os._exit(7 if "forked process" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_absent_devices(device):
    with pytest.raises(RuntimeError, match=f"'{device.type}:99' is not available: there is only {device.type}:0"):
        T.zeros(1).to(f"{device.type}:99")


@pytest.mark.parametrize(
    "kind, hidden, reason",
    [
        ("opencl", "", "no OpenCL driver is installed"),
        ("opencl", "pyopencl", "pip install 'coldpress[opencl]'"),
        ("cuda", "cuda", "pip install 'coldpress[cuda]'"),
    ],
)
def test_no_driver_or_extra(kind, hidden, reason, tmp_path):
    if not hidden:
        pytest.importorskip("pyopencl")
    program = f"""
import sys, coldpress
sys.modules["{hidden}"] = None
try:
    coldpress.zeros(1, device="{kind}")
except RuntimeError as error:
    print(error, coldpress.ones(1).item())"""
    settings = os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}
    said = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True, text=True).stdout
    assert said.startswith(f"device '{kind}' is not available") and reason in said and said.endswith("1.0\n")


def test_grad_scaler_skips_a_step_that_overflows(device):
    weight = nn.Parameter(T.ones(1, 1, device=device))
    optimizer, scaler = T.optim.SGD([weight], 0.25), T.amp.GradScaler(device.type, 2.0**17, growth_interval=2)
    history = []
    for _ in range(4):
        optimizer.zero_grad()
        with T.autocast(device.type):
            product = weight @ T.ones(1, 1, device=device)
            assert (product.dtype, product.sum().dtype, (T.ones(1, 1) @ T.ones(1, 1)).dtype) == (
                T.half,
                T.float,
                T.float,
            )
        scaler.scale(product.sum(dtype=T.float)).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((weight.item(), scaler.get_scale()))
    assert history == [(1, 2**16), (1, 2**15), (0.75, 2**15), (0.5, 2**16)]


@pytest.mark.full
def test_transforms(device):
    def transformed(x):
        dropped = T.vmap(lambda row: nn.functional.dropout(row * T.tensor(2.0)), randomness="different")(x)
        return dropped, T.func.jacrev(T.sin)(x[0]), T.func.jacfwd(T.cos)(x[1])

    gpus.check_against_cpu(device, transformed, T.randn(3, 4))


@pytest.mark.full
def test_fold_and_packed_sequences(device):
    trees, tree_lstm, gru = (
        [(1, (2, 3)), ((4, 0), 2)],
        T.models.TreeLSTM(4, 4, vocab_size=5),
        nn.GRU(4, 3),
    )

    def encoded(x):
        roots = T.fold(lambda tree: tree_lstm.to(x.device).encode(tree)[0])(trees)
        packed = nn.utils.rnn.pack_padded_sequence(x, [2, 3], enforce_sorted=False)
        return T.cat(list(roots)), nn.utils.rnn.pad_packed_sequence(gru.to(x.device)(packed)[0])[0]

    gpus.check_against_cpu(device, encoded, T.randn(3, 2, 4))


def test_a_model_is_exported_from_where_it_is(device, tmp_path):
    model, x = nn.Linear(3, 2).to(device), T.randn(4, 3).to(device)
    address = model.weight.data_ptr()
    T.export(model, (x,), tmp_path / "model.onnx")
    assert (model.weight.device, model.weight.data_ptr()) == (device, address)
    gpus.assert_close([T.load_model(tmp_path / "model.onnx").to(device)(x)], [nn.DataParallel(model)(x.cpu())])


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:.*has no kernel")
def test_distributions(device):
    def drawn(x):
        D, positive = T.distributions, x.exp()
        kinds = [
            D.Normal(x, 1),
            D.Uniform(0, positive),
            D.Gamma(positive, 2),
            D.Dirichlet(positive),
            D.Poisson(positive),
        ]
        kinds += [D.OneHotCategorical(logits=x), D.Binomial(3, logits=x), D.RelaxedOneHotCategorical(0.5, logits=x)]
        kinds += [D.MultivariateNormal(x, precision_matrix=positive.diag()), D.Multinomial(4, logits=x)]
        supports = [each.enumerate_support() for each in kinds if each.has_enumerate_support]
        return *supports, *(each.log_prob(each.sample((2,))) for each in kinds)

    gpus.check_against_cpu(device, drawn, T.randn(3))


@pytest.mark.full
def test_picture_transforms(device):
    V = T.vision.transforms
    steps = [V.RandomResizedCrop(16), V.ColorJitter(0.1, 0.1, 0.1, 0.1), V.RandomRotation(10), V.GaussianBlur(3)]
    changed = V.Compose([*steps, V.Normalize([0.5] * 3, [0.2] * 3), V.RandomErasing(1, value="random")])
    gpus.check_against_cpu(device, lambda x: changed(x.detach()), T.rand(3, 20, 20))


def test_lazy_layers_stay_on_their_device(device):
    made_there = nn.LazyLinear(2, device=device)
    for layer in (pickle.loads(pickle.dumps(made_there)), made_there, nn.LazyBatchNorm1d().to(device)):
        assert layer(T.rand(4, 3, device=device)).device == layer.weight.device == device


def test_an_average_is_kept_on_the_device_that_it_names(device):
    for trained_on, kept_on in ((device, T.device("cpu")), (T.device("cpu"), device)):
        norm = nn.BatchNorm1d(1, device=trained_on)
        averaged = T.optim.swa_utils.AveragedModel(norm, kept_on)
        for value in (1, 3):
            nn.init.constant_(norm.weight, value)
            averaged.update_parameters(norm)
        T.optim.swa_utils.update_bn([T.tensor([[4.0], [6.0]])], averaged, kept_on)
        kept = averaged.module
        assert (kept.weight.device, kept.weight.item(), kept.running_mean.item()) == (kept_on, 2, 5)


def test_the_checking_tools_know_devices(device):
    x = T.ones(2, dtype=T.float64, device=device, requires_grad=True)
    assert T.autograd.gradgradcheck(T.square, (x,))
    T.testing.assert_close(x, x.cpu(), check_device=False)
    with pytest.raises(AssertionError, match="'device' do not match"):
        T.testing.assert_close(x, x.cpu())
