"""Every check that an op's record gives."""

import contextlib
import dataclasses
import functools
import itertools

import numpy as np
import pytest
import torch
from support import targets
from support.comparing import TOLERANCE, assert_agree, drawn, flattened, results, tensors, weighted_sum
from support.records import RECORDS

import coldpress
import coldpress.data
from coldpress._base.layout import Layout
from coldpress._base.symbolic import Assumptions, Point, symbol
from coldpress._core import eager, primitive

pytestmark = [pytest.mark.usefixtures("guarded"), pytest.mark.filterwarnings("ignore::UserWarning")]


def records_where(wanted, quick=lambda record: not record.composed):
    chosen = [
        pytest.param(r, id=r.name, marks=() if quick(r) else pytest.mark.full) for r in RECORDS.values() if wanted(r)
    ]
    return pytest.mark.parametrize("record", chosen)


each_record = records_where(lambda record: True)


def check_against_pytorch(record, dtype, **options):
    for sample in drawn(record, dtype):
        got = results(coldpress, record, tensors(coldpress, sample, dtype, **options))
        assert_agree(got, results(torch, record, tensors(torch, sample, dtype)), TOLERANCE.get(dtype, 0))


@pytest.mark.parametrize("name", targets.NAMES)
@each_record
def test_values_and_gradients_at_each_width(record, name):
    with targets.using(name):
        check_against_pytorch(record, record.dtypes[0])


@records_where(lambda record: record.composed, quick=lambda record: True)
def test_composed_values_and_gradients(record):
    for dtype in dict.fromkeys([record.dtypes[0], *{"bfloat16"}.intersection(record.dtypes)]):
        check_against_pytorch(record, dtype)


def takes_out(record):
    """Whether the record calls one function, which in PyTorch takes `out=`."""
    if not hasattr(record.call, "name") or record.call.name.startswith("F."):
        return False
    inputs = tensors(torch, next(drawn(record, record.dtypes[0])), record.dtypes[0], learn=False)
    try:
        record.call(torch, *inputs, out=record.call(torch, *inputs))
    except (TypeError, RuntimeError):
        return False
    return True


@records_where(takes_out, quick=lambda record: True)
def test_out(record):
    for sample in drawn(record, record.dtypes[0]):
        inputs = tensors(coldpress, sample, record.dtypes[0], learn=False)
        expected = flattened(record.call(coldpress, *inputs))
        for outs in ([x.new_empty(0) for x in expected], [x.new_empty(x.shape[::-1]).T for x in expected]):
            got = flattened(record.call(coldpress, *inputs, out=outs[0] if len(outs) == 1 else tuple(outs)))
            assert all(a is b for a, b in zip(got, outs, strict=True))
            assert_agree(got, expected, 0)


@records_where(lambda record: hasattr(torch.Tensor, getattr(record.call, "name", "") + "_"), quick=lambda record: True)
def test_in_place_form(record):
    def overwrite(T, x, *rest):
        target = x.clone()
        assert getattr(target, record.call.name + "_")(*rest, *record.call.args, **record.call.kwargs) is target
        return target

    twin, dtype = dataclasses.replace(record, call=overwrite), record.dtypes[0]
    for sample in drawn(record, dtype):
        learn = record.call(torch, *tensors(torch, sample, dtype)).requires_grad
        try:
            expected = results(torch, twin, tensors(torch, sample, dtype, learn=learn))
        except RuntimeError as error:
            if "broadcast" in str(error) or "can't be cast" in str(error):
                with pytest.raises(RuntimeError):
                    results(coldpress, twin, tensors(coldpress, sample, dtype))
            continue
        assert_agree(
            results(coldpress, twin, tensors(coldpress, sample, dtype, learn=learn)), expected, TOLERANCE.get(dtype, 0)
        )


@each_record
def test_strided_inputs(record):
    check_against_pytorch(record, record.dtypes[0], strided=True)


@each_record
def test_other_dtypes(record):
    for dtype in record.dtypes[1:]:
        check_against_pytorch(record, dtype)


@pytest.mark.full
@pytest.mark.parametrize("name", targets.NAMES[1:])
@each_record
def test_every_dtype_strided_at_each_width(record, name):
    with targets.using(name):
        for dtype in record.dtypes:
            check_against_pytorch(record, dtype, strided=True)


@records_where(lambda record: record.extremes, quick=lambda record: True)
def test_nan_infinity_and_zero(record):
    for sample in drawn(record, "float32", extremes=True):
        got, expected = (results(T, record, tensors(T, sample, "float32", learn=False)) for T in (coldpress, torch))
        assert_agree(got, expected, 0)


def differences(function, arrays, directions, step=1e-6):
    """The derivative of `function` along `directions`, by central differences in float64."""
    ends = [function([a if d is None else a + sign * step * d for a, d in zip(arrays, directions)]) for sign in (1, -1)]
    return (ends[0].item() - ends[1].item()) / (2 * step)


@records_where(lambda record: record.smooth and "float64" in record.dtypes)
def test_first_and_second_derivatives_against_differences(record):
    rng = np.random.default_rng(1)
    for sample in drawn(record, "float64"):
        specs, arrays = zip(*sample)
        directions = [rng.normal(size=a.shape) if data.learns and data.dtype is None else None for data, a in sample]

        def derivative(values, order):
            inputs = tensors(coldpress, zip(specs, values), "float64")
            total = coldpress.zeros((), dtype=coldpress.float64)
            total = total + weighted_sum(
                coldpress, [o for o in flattened(record.call(coldpress, *inputs)) if o.requires_grad]
            )
            moving = [(x, coldpress.tensor(d)) for x, d in zip(inputs, directions) if d is not None]
            for _ in range(order):
                if not total.requires_grad:
                    return total * 0
                grads = coldpress.autograd.grad(total, [x for x, _ in moving], create_graph=True, allow_unused=True)
                total = sum(((g * d).sum() for g, (_, d) in zip(grads, moving) if g is not None), total.detach() * 0)
            return total

        for order in (1, 2):
            expected = differences(lambda values: derivative(values, order - 1), arrays, directions)
            assert derivative(arrays, order).item() == pytest.approx(expected, rel=1e-4, abs=1e-4), order


QUICK_TO_TRANSFORM = ("exp", "sum", "advanced indexing", "F.conv2d groups", "F.max_pool1d", "addmm")


def transformed(wanted):
    return records_where(wanted, quick=lambda record: record.name in QUICK_TO_TRANSFORM)


def gradients_of(record, inputs):
    """The gradients of a weighted sum of the outputs, as a function of all the inputs."""

    def total(*values):
        outputs = [out for out in flattened(record.call(coldpress, *values)) if out.is_floating_point()]
        return weighted_sum(coldpress, outputs) + coldpress.zeros(())

    places = tuple(place for place, x in enumerate(inputs) if x.requires_grad)
    return places and coldpress.func.grad(total, places)


@pytest.mark.parametrize("differentiated", [False, True], ids=["values", "gradients"])
@transformed(lambda record: True)
def test_vmap_against_a_loop(record, differentiated):
    """With each input batched alone, and with all together."""
    dtype, rng = record.dtypes[0], np.random.default_rng(2)
    for sample in record.samples:
        examples = [tensors(coldpress, [(data, data.draw(rng, dtype)) for data in sample], dtype) for _ in range(2)]
        function = functools.partial(record.call, coldpress)
        if differentiated:
            if not any(out.requires_grad for out in flattened(function(*examples[0]))):
                continue
            function = gradients_of(record, examples[0])
        places = range(len(sample))
        for batched in dict.fromkeys([*((place,) for place in places), tuple(places)] if sample and function else ()):
            rows = [[(row if n in batched else examples[0])[n].detach() for n in places] for row in examples]
            inputs = [coldpress.stack(parts) if n in batched else parts[0] for n, parts in enumerate(zip(*rows))]
            try:
                got = coldpress.vmap(function, tuple(0 if n in batched else None for n in places))(*inputs)
            except RuntimeError as error:
                if not str(error).startswith("vmap: "):  # an op that reads values, or writes to what is shared
                    raise
            else:
                columns = zip(*[flattened(function(*row)) for row in rows])
                assert_agree(flattened(got), [coldpress.stack(parts) for parts in columns], 0)


@transformed(lambda record: record.smooth and "float64" in record.dtypes)
def test_jvp_against_differences(record):
    rng = np.random.default_rng(3)
    for sample in drawn(record, "float64"):
        inputs = tensors(coldpress, sample, "float64")
        moving = [n for n, x in enumerate(inputs) if x.requires_grad and x.dtype is coldpress.float64]
        live = [out.requires_grad for out in flattened(record.call(coldpress, *inputs))]
        if not (moving and any(live)):
            continue

        def function(*values):
            given = dict(zip(moving, values))
            outputs = flattened(record.call(coldpress, *[given.get(n, x.detach()) for n, x in enumerate(inputs)]))
            return tuple(itertools.compress(outputs, live))

        primals = tuple(inputs[n].detach() for n in moving)
        tangents = tuple(coldpress.tensor(rng.normal(size=tuple(x.shape)), dtype=x.dtype) for x in primals)
        ends = [function(*[x + step * v for x, v in zip(primals, tangents)]) for step in (1e-7, -1e-7)]
        expected = [(above - below) / 2e-7 for above, below in zip(*ends)]
        assert_agree(coldpress.func.jvp(function, primals, tangents)[1], expected, 1e-4)


@each_record
def test_compiled_against_eager(record, planned):
    dtype = record.dtypes[0]
    compiled = coldpress.compile(lambda inputs: results(coldpress, record, inputs))
    for sample in drawn(record, dtype):
        expected = results(coldpress, record, tensors(coldpress, sample, dtype))
        for strided in (False, False, True):  # the second call skips the backward walk
            assert_agree(compiled(tensors(coldpress, sample, dtype, strided)), expected, 0)
    assert planned["plan runs"] >= len(record.samples) and not planned["replays"]


@each_record
def test_replayed_against_eager(record):
    dtype = record.dtypes[0]
    for sample in drawn(record, dtype):
        replayed = coldpress.compile(lambda inputs: results(coldpress, record, inputs))(
            tensors(coldpress, sample, dtype)
        )
        assert_agree(replayed, results(coldpress, record, tensors(coldpress, sample, dtype)), 0)


@contextlib.contextmanager
def interpreting(monkeypatch):
    from coldpress._base import settings

    try:
        with monkeypatch.context() as patch:
            patch.setenv("COLDPRESS_INTERPRET", "1")
            settings.changed()
            yield
    finally:
        settings.changed()


QUICK_TO_INTERPRET = (
    "exp",
    "div floor",
    "to",
    "sum",
    "max",
    "advanced indexing",
    "F.conv2d groups",
    "F.max_pool1d",
    "addmm",
)


@records_where(lambda record: True, quick=lambda record: record.name in QUICK_TO_INTERPRET)
def test_interpreted_with_every_access_checked(record, monkeypatch):
    with interpreting(monkeypatch):
        check_against_pytorch(record, record.dtypes[0])


def run_all_records():
    """The key of every eager program that the records need."""
    keys = set()
    for record in (record for record in RECORDS.values() if not record.composed):
        for sample in drawn(record, record.dtypes[0]):
            eager._programs.clear()
            results(coldpress, record, tensors(coldpress, sample, record.dtypes[0]))
            keys.update(eager._programs)
        if "int64" in record.dtypes and record.name.startswith("div"):
            results(coldpress, record, tensors(coldpress, next(drawn(record, "int64")), "int64"))
            keys.update(eager._programs)
    return keys


def test_every_primitive_has_a_record_and_a_type_rule_that_takes_symbolic_sizes():
    keys = run_all_records()
    tested_elsewhere = {"uniform", "normal", "randint", "bernoulli", "permutation"}  # in test_sampling.py
    tested_elsewhere |= {"gamma", "gamma_slope", "poisson", "binomial"}  # in test_variates.py
    tested_elsewhere |= {
        "statistics",
        "folded_weight",
        "folded_bias",
        "biased",
    }  # only plans have them; in test_passes.py
    tested_elsewhere |= {"moments", "statistics_of_moments", "gradients_of_moments", "norm_input_gradient"}  # likewise
    tested_elsewhere |= {"time_loop", "time_loop_gradient", "evaluate_norm"}  # in test_fused.py
    tested_elsewhere |= {"to_levels", "integer_convolution"}  # in test_narrow.py
    tested_elsewhere |= {"true_places", "surviving_boxes"}  # in test_export.py
    tested_elsewhere |= {"crc32c", "resized"}  # in test_pipeline_files.py
    untested = {name for name in primitive.REGISTRY if not name.endswith(("_update", "mark", "effect"))} - {
        key[0].name for key in keys
    }
    assert untested == tested_elsewhere

    for op, params, target_count, *operands in keys:
        plain = [item[0] if type(item) is tuple else item for item in operands[: len(operands) - target_count]]
        sizes = {size: symbol(f"n{size}", 0, 1 << 20) for x in plain if isinstance(x, Layout) for size in x.shape}
        point = Point({atom: value for value, size in sizes.items() for atom in size.symbols})
        with Assumptions(point).in_force():
            symbolic = [x.viewed([*map(sizes.get, x.shape)], x.strides) if isinstance(x, Layout) else x for x in plain]
            results = op.infer(symbolic, params)
        for got, expected in zip(results, op.infer(plain, params), strict=True):
            assert [*map(point, got.shape)] == list(expected.shape), op
