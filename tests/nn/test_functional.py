"""The corners of `nn.functional` that no record reaches, and its errors."""

import inspect
import math
import pickle

import pytest
import torch
from support.twins import in_both, values, with_gradients

import coldpress

CORNERS = [
    "F.interpolate(x(1, 2, 13, 6), scale_factor=(1.05, 2.05))",
    "F.interpolate(x(1, 2, 13, 6), scale_factor=1.05, mode='nearest-exact').detach()",
    "F.interpolate(x(1, 2, 13, 6), scale_factor=0.37, mode='bilinear', recompute_scale_factor=True)",
    "F.interpolate(x(1, 2, 5), 3, mode='area')",
    "F.interpolate(T.arange(12, dtype=T.uint8).view(1, 1, 3, 4), (5, 3))",
    "F.grid_sample(x(1, 2, 2, 3, 4), x(1, 2, 2, 2, 3) * 2, 'bilinear', 'reflection', True)",
    "F.scaled_dot_product_attention(x(2, 3, 4), x(2, 5, 4), x(2, 5, 4), T.full((3, 5), -inf))",
    "F.scaled_dot_product_attention(x(2, 3, 4), x(2, 0, 4), x(2, 0, 4))",
    "F.ctc_loss(x(60, 2, 7).log_softmax(2), (T.arange(42) % 6 + 1).view(2, 21), [60, 45], [21, 17])",
    "F.ctc_loss(x(5, 2, 4), T.tensor([[1, 1, 1], [2, 3, 0]]), [3, 0], [3, 0], reduction='none')",
    "F.binary_cross_entropy(x(4) * 0 + T.tensor([0.0, 1, 0, 1]), T.tensor([0.0, 1, 1, 0]), reduction='none')",
    "F.mse_loss(x(3), x(3), weight=T.tensor([1.0, 2, 3]))",
    "F.cosine_similarity(x(2, 3) * 0, x(2, 1))",
    "F.hardswish(x(3) * 0 + T.tensor([-3.0, 3, 0]), inplace=True)",
    "F.lp_pool1d(x(2, 3, 8).relu(), 2, 2), F.lp_pool1d(x(2, 3, 8), inf, 2)",
    "F.avg_pool2d(T.tensor([[[-3, -4], [1, 0]]]), 2)",
    "F.batch_norm(x(0, 3, 2), T.zeros(3), T.ones(3), x(3), x(3), True)",
    "F.pad(x(2, 3, 4, 5).permute(0, 3, 1, 2), (1, 1)).stride()",
    "T.view_as_real(F.conv2d(x(1, 2, 3, 4) * (1 + 2j), T.complex(x(3, 2, 2, 2), x(3, 2, 2, 2)), x(3) * 1j))",
    "T.view_as_real(F.conv_transpose1d(T.complex(x(2, 4), x(2, 4)), x(2, 3, 2) * (2 - 1j), stride=2))",
    "T.view_as_real(F.pad(T.complex(x(2, 3), x(2, 3)), (1, -1), value=2))",
    "F.conv_tbc(x(5, 2, 3), x(2, 3, 4), x(4), 1)",
    "T.convolution(x(1, 2, 4), x(2, 3, 2), None, [2], [0], [1], True, [1], 1)",
    "T.native_group_norm(x(2, 4, 3), x(4), x(4), 2, 4, 3, 2, 0.5)",
    "T.native_batch_norm(x(3, 2), x(2), None, None, None, True, 0.1, 1e-5)",
    "T.instance_norm(x(3, 2, 4), x(2), x(2), T.zeros(2), T.ones(2), False, 0.1, 1e-5, False)",
    "T.embedding(x(3, 2), T.tensor([1, 2]), 2), T.adaptive_max_pool1d(x(1, 2, 5), 2), T.dropout(x(3), 1.0, True)",
]
ERRORS = {
    "F.ctc_loss(x(5, 1, 4), T.tensor([[1, 4]]), [5], [2])": "target 4 is out of bounds for 4 classes",
    "F.ctc_loss(x(5, 1, 4), T.tensor([[1, 2]]), [6], [2])": r"input_lengths .* 0 to 5, not \(6,\)",
    "F.ctc_loss(x(5, 2, 4), T.tensor([1, 2]), [5, 5], [2, 2])": r"targets of shape \(2,\)",
    "F.embedding_bag(T.tensor([1, 2]), x(5, 3), T.tensor([0, 3]))": "offsets must rise from 0 to at most 2",
    "F.max_unpool1d(x(1, 1, 2), T.tensor([[[0, 9]]]), 2)": "index 9 is out of bounds",
    "F.binary_cross_entropy(T.tensor([1.5]), T.ones(1))": "between 0 and 1",
    "F.gaussian_nll_loss(x(2), x(2), -T.ones(2))": "var has a negative entry",
    "F.multilabel_margin_loss(x(1, 2), T.tensor([[2, 0]]))": "out of range for 2 classes",
    "F.cross_entropy(x(2, 3), T.tensor([1, 1]), x(3)).backward()": "no gradient for the classes' weights",
    "F.interpolate(x(1, 1, 4), 2, mode='bilinear')": "no mode 'bilinear' for an input of 3 dimensions",
    "F.interpolate(x(1, 1, 4), 2, 2.0)": "either size, or scale_factor",
    "F.interpolate(x(1, 1, 4), scale_factor=0.1)": r"must be positive, not \(4,\) and \(0,\)",
    "F.grid_sample(x(1, 1, 4, 4), x(2, 1, 1, 2), align_corners=False)": r"a grid of \(2, 1, 1, 2\)",
    "F.fold(x(1, 4, 5), 3, 2)": r"\(N, C \* 4, 4\), not shape \(1, 4, 5\)",
    "F.pad(x(3), (-2, -2))": r"\(-2, -2\) crops more",
    "F.pixel_shuffle(x(3, 2, 2), 2)": "3 channels do not divide",
    "F.scaled_dot_product_attention(x(3, 4), x(5, 4), x(5, 4), x(2, 3, 5))": r"mask \(2, 3, 5\)",
}
pytestmark = pytest.mark.usefixtures("guarded")


def evaluated(T, code):
    leaves = []

    def x(*shape):
        leaves.append(values(T, *shape, seed=len(leaves)).requires_grad_())
        return leaves[-1]

    return eval(code, {"T": T, "F": T.nn.functional, "x": x, "inf": math.inf}), leaves


@pytest.mark.parametrize("code", CORNERS)
@in_both
def test_corners(T, code):
    return with_gradients(T, *evaluated(T, code))


@pytest.mark.parametrize("code", ERRORS)
def test_errors_are_named_and_of_pytorchs_type(code):
    with pytest.raises((RuntimeError, ValueError), match=ERRORS[code]) as ours:
        evaluated(coldpress, code)
    if "target 4" not in ERRORS[code] and "max_unpool" not in code:  # PyTorch may read or write out of bounds there
        with pytest.raises((RuntimeError, ValueError)) as theirs:
            evaluated(torch, code)
        assert isinstance(ours.value, theirs.type)


@pytest.mark.parametrize(
    "code",
    [
        "F.embedding(T.tensor([0]), x(2, 2), sparse=True)",
        "T.autograd.grad(F.ctc_loss(p := x(3, 2), T.tensor([1]), [3], [1]), p, create_graph=True)[0].sum().backward()",
    ],
)
def test_what_is_lacking_is_refused(code):
    with pytest.raises(NotImplementedError, match=r"sparse|ctc_loss"):
        evaluated(coldpress, code)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(item.name, getattr(item.default, "__name__", item.default)) for item in found if item.name != "self"]


def test_signatures_start_with_pytorchs():
    """Where either takes `*args`, other tests call it."""
    pairs = [(coldpress.nn, torch.nn, name) for name, item in vars(coldpress.nn).items() if inspect.isclass(item)]
    for ours, theirs in ((coldpress.nn.functional, torch.nn.functional), (coldpress.nn.init, torch.nn.init)):
        pairs += [(ours, theirs, name) for name in ours.__all__ if inspect.isfunction(getattr(theirs, name))]
    for *spaces, name in pairs:
        items = [getattr(space, name) for space in spaces]
        ours, theirs = (parameters(item.__init__ if inspect.isclass(item) else item) for item in items)
        if "args" not in dict(ours + theirs) and name not in ("sigmoid", "tanh"):
            assert ours[: len(theirs)] == theirs, name


def test_a_layer_that_holds_a_function_can_be_pickled():
    layer = pickle.loads(pickle.dumps(coldpress.nn.TransformerEncoderLayer(2, 1, 2)))
    assert layer.activation is coldpress.nn.functional.relu
