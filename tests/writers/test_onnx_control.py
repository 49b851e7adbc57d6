"""`cond`, `while_loop` and `scan` as If and Loop, in ONNX Runtime and read back."""

import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from support.branching import Smoothing, collatz
from support.libraries import assert_agree

import coldpress as T
from coldpress._base import trees

onnxruntime.disable_telemetry_events()
BATCH = ({0: "batch"},)


def nested_scans(x):
    def outer(total, row):
        last, running = T.scan(lambda a, b: (a + b, a * b), total, row)
        return last * 0.5, running

    return T.scan(outer, T.zeros(()), x, dim=1)


def written_in_place(x):
    y, tests = x.clone(), T.zeros(())
    column = y[:, 1]

    def test(n):
        return (tests.add_(1) < 9) & (n < 3)

    def body(n):
        T.cond(column.sum() > 0, lambda: y.sub_(1).sum(), lambda: column.mul_(-2).sum())
        return n + 1

    return T.while_loop(test, body, (x[0, 0].long(),)), y, column * 1, tests


def sizes_from_a_branch(x):
    y = T.cond(x.sum() > 0, lambda: T.cat([x, x]) * 2, lambda: T.arange(2 * len(x))[:, None] + x[0])
    return y, T.arange(len(y)), T.cond(x[0, 0] > 0, lambda: x, lambda: T.ones(len(x), 5))


def exchanged(x):
    return T.while_loop(lambda a, b, n: n < x[0, 0] * 3, lambda a, b, n: (b, a, n + 1), (x, -x, 0))


@pytest.mark.parametrize("model", [collatz, Smoothing, nested_scans, written_in_place, sizes_from_a_branch, exchanged])
def test_branches_and_loops_agree_with_eager_mode(model, tmp_path):
    model = model().requires_grad_(False) if isinstance(model, type) else model
    (path,) = T.export(model, T.randn(4, 5), tmp_path / "model.onnx", dynamic_shapes=BATCH).files
    onnx.checker.check_model(path, full_check=True)
    assert sum(each.dims == [5, 5] for each in onnx.load(path).graph.initializer) <= 2  # as it is, and transposed
    session, read = onnxruntime.InferenceSession(path), T.load_model(path)
    for x in (T.randn(1, 5), T.randn(3, 5) + 1, T.randn(50, 5) - 1, T.zeros(2, 5), T.full((2, 5), 3.0)):
        expected = trees.leaves(model(x))
        assert_agree(list(map(T.from_numpy, session.run(None, {session.get_inputs()[0].name: x.numpy()}))), expected)
        assert_agree(read(x), expected)


def leaking(x):
    kept = []
    T.cond(x.sum() > -99, lambda: kept.append(x + 1) or x, lambda: -x)
    return kept[0]


def counting(x):
    count = T.tensor([0])
    return T.while_loop(lambda x: count.add_(1) < 3, T.neg, x)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (leaking, "made within a branch"),
        (counting, "clone it where it is made"),
        (lambda x: T.cond(x.sum() > 0, T.lgamma, T.neg, x), "cannot be written as ONNX: lgamma"),
    ],
)
def test_what_cannot_be_written_is_named(model, message):
    with pytest.raises(RuntimeError, match=message):
        T.onnx.export(model, (T.randn(4, 5),))


def test_a_files_branch_is_kept_or_refused(tmp_path):
    def read(operator):
        def branch(name):
            result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            return helper.make_graph([helper.make_node(name, ["x"], [name])], name, [], [result])

        nodes = [
            helper.make_node("ReduceMax", ["x"], ["most"], keepdims=0),
            helper.make_node("Cast", ["most"], ["flag"], to=TensorProto.BOOL),
            helper.make_node("If", ["flag"], ["y"], then_branch=branch("Neg"), else_branch=branch(operator)),
        ]
        ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [3])] for name in "xy"]
        onnx.save(helper.make_model(helper.make_graph(nodes, "main", *ends)), tmp_path / "model.onnx")
        return T.load_model(tmp_path / "model.onnx")

    session = onnxruntime.InferenceSession(
        T.onnx.export(read("Exp"), (T.ones(3),), input_names=["x"]).SerializeToString()
    )
    assert [session.run(None, {"x": T.full((3,), n).numpy()})[0][0] for n in (2.0, 0.0)] == [-2, 1]
    with pytest.raises(RuntimeError, match="brings data to Python"):
        T.onnx.export(read("ReduceSum"), (T.ones(3),))
