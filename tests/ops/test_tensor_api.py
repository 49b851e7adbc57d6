"""What the records cannot say: long inputs, failures, result types and the older constructors."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import coldpress as T

pytestmark = pytest.mark.usefixtures("guarded")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint64"])
def test_long_sorts_are_stable_on_any_number_of_threads(dtype, threads):
    rng = np.random.default_rng(0)
    array = rng.choice(rng.integers(-(2**63), 2**63, 500), (3, 20_001)).astype(dtype)
    order = np.argsort(array, kind="stable")
    for count in (1, 3):
        threads(count)
        x = T.tensor(array)
        assert np.array_equal(x.argsort().numpy(), order)
        assert np.array_equal(x.topk(37, largest=False).indices.numpy(), order[:, :37])
    assert T.arange(5000).topk(3).values.tolist() == [4999, 4998, 4997]


def test_results_are_named_tuples():
    result = T.tensor([[3.0, 1.0]]).sort()
    assert isinstance(result, T.return_types.sort) and result.indices.tolist() == [[1, 0]]
    assert isinstance(T.ones(2).max(0), T.return_types.max)
    assert T.equal(pickle.loads(pickle.dumps(result)).values, result.values)
    assert type(result)(list(result)).values is type(result)(*result).values is result.values
    assert repr(result).startswith("coldpress.return_types.sort(\nvalues=tensor(")


def test_einsum_contracts_in_an_order_that_fits_in_memory():
    u, v = T.ones(300_000, 2), T.ones(2, 300_000)
    assert T.einsum("ia,aj,jb->ib", u, v, u)[0].tolist() == [600_000, 600_000]
    assert T.linalg.multi_dot([u, v, u]).shape == u.shape


def test_the_older_constructors():
    assert T.FloatTensor(2, 3).shape == T.Tensor(2, 3).shape == T.ones(1).new(T.Size([2, 3])).shape == (2, 3)
    assert T.LongTensor([1.5, 2]).tolist() == [1, 2] and T.ByteTensor().shape == (0,)
    x = T.DoubleTensor(np.arange(3))
    assert type(x) is T.Tensor and isinstance(x, T.DoubleTensor) and not isinstance(x, T.FloatTensor)
    assert x.new([1]).dtype is T.float64
    for name in ("bool", "uint8", "uint16", "int64", "bfloat16", "float32", "complex64"):
        assert T.ones(1, dtype=getattr(T, name)).type() == torch.ones(1, dtype=getattr(torch, name)).type()
    assert [x.type(kind).dtype for kind in (T.IntTensor, "torch.HalfTensor", T.int8)] == [T.int32, T.float16, T.int8]
    with pytest.raises(TypeError, match="float32"):
        T.FloatTensor(x)


def test_tensors_over_other_memory():
    memory = bytearray(8)
    T.frombuffer(memory, dtype=T.int16, offset=2, count=2).fill_(257)
    assert list(memory) == [0, 0, 1, 1, 1, 1, 0, 0] and T.asarray(memory, dtype=T.uint8).tolist() == list(memory)
    array = np.zeros(2)
    T.asarray(array).add_(1)
    T.asarray(array, copy=True).add_(1)
    assert array.tolist() == [1, 1] and T.asarray([1, 2]).dtype is T.int64
    assert T.empty_strided((2, 3), (1, 4)).stride() == (1, 4) and T.empty_permuted((2, 3), (1, 0)).stride() == (1, 2)


def test_other_names_and_in_place_functions():
    x = T.tensor([-1.5, 4.0])
    assert T.abs_(x) is x
    assert T.sqrt_(x)[1] == 2 and x.fix_().tolist() == [1, 2] and x.greater(1).tolist() == [False, True]
    assert reversed(x).tolist() == [2, 1] and x.apply_(lambda v: v + 1).map_(x, max).tolist() == [2, 3]
    assert T.result_type(T.ones(1, dtype=T.int8), 2.0) is T.float32 and T.numel(x) == 2


def test_a_shape_changed_in_place_is_a_write():
    x = T.ones(3, requires_grad=True)
    y = x * 2
    loss = (y * y).sum()
    y.unsqueeze_(0)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()
    with pytest.raises(RuntimeError, match="leaf"):
        x.unsqueeze_(0)
    with T.no_grad():
        assert x.unsqueeze_(0).shape == (1, 3) and x.is_leaf


def test_the_determinants_gradient_at_singular_matrices():
    a = T.tensor([[[1.0, 2.0], [2.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]], [[1.0, 0.0], [0.0, 1.0]]], requires_grad=True)
    a.det().sum().backward()
    assert T.allclose(a.grad, T.tensor([[[4.0, -2], [-2, 1]], [[0, 0], [0, 0]], [[1, 0], [0, 1]]]), atol=1e-5)


def test_linear_algebra_reports_where_it_failed():
    a = T.stack([T.eye(3), T.diag(T.tensor([1.0, 0.0, 1.0]))])
    linalg = T.linalg
    for function in (linalg.inv_ex, linalg.cholesky_ex, linalg.lu_factor_ex, linalg.ldl_factor_ex):
        assert function(a).info.tolist() == [0, 2]
        with pytest.raises(linalg.LinAlgError, match="batch element 1"):
            function(a, check_errors=True)
    assert linalg.cond(a, 1).tolist() == [1, T.inf]
    for function in (linalg.svd, linalg.eig, linalg.eigh, linalg.pinv):
        with pytest.raises(linalg.LinAlgError, match="non-finite"):
            function(a / 0)


@pytest.mark.parametrize("shape", [(2, 3, 7), (7, 3), (1, 4), (0, 3)])
@pytest.mark.parametrize("rank", [0, 1, 3])
def test_full_singular_vectors_are_orthonormal_at_any_rank(shape, rank):
    a = T.randn(*shape[:-1], rank) @ T.randn(rank, shape[-1])
    u, s, vh = T.linalg.svd(a)
    assert T.allclose(u[..., : s.shape[-1]] * s.unsqueeze(-2) @ vh[..., : s.shape[-1], :], a, atol=1e-5)
    assert all(T.allclose(x @ x.mT, T.eye(x.shape[-1]), atol=1e-5) for x in (u, vh))


def test_low_rank_decompositions_are_exact_for_a_matrix_of_that_rank():
    a = T.randn(7, 3, dtype=T.float64) @ T.randn(3, 20, dtype=T.float64)
    for (u, s, v), goal in ((T.svd_lowrank(a, 3), a), (T.pca_lowrank(a, 4), a - a.mean(0))):
        assert T.allclose(u * s @ v.mT, goal)


def test_assert_close():
    x = T.tensor([[1.0, 2.0]])
    T.testing.assert_close({"a": [x, 1.0, None]}, {"a": (x + 1e-6, 1.0, None)})
    T.testing.assert_close(x, x.double() + 0.5, rtol=0, atol=0.5, check_dtype=False)
    for other, words in ((x * T.tensor([1, 1.1]), r"1 / 2(.|\n)*\(0, 1\)"), (x[0], "shape"), (x.double(), "dtype")):
        with pytest.raises(AssertionError, match=words):
            T.testing.assert_close(x, other)
    with pytest.raises(AssertionError, match="mine"):
        T.testing.assert_close(2**62, 2**62 + 1, msg="mine")
    made = T.testing.make_tensor(
        50, 2, dtype=T.int8, device="cpu", low=-1, high=2, noncontiguous=True, exclude_zero=True
    )
    assert made.unique().tolist() == [-1, 1] and not made.is_contiguous()


def test_the_heavy_modules_load_on_first_use():
    code = "import sys, coldpress; print([m for m in sys.modules if m.startswith('coldpress') and m.endswith(NAMES)])"
    code = code.replace("NAMES", "('linalg', '.special', '.signal', '.testing')")
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


BAD_CALLS = [
    "x.topk(4)",
    "x.kthvalue(0)",
    "x.sort(2)",
    "x[:0].median(0)",
    "x[:0].mode(0)",
    "x.quantile(1.5)",
    "x.long().quantile(0.5)",
    "T.searchsorted(x, x[0])",
    "T.searchsorted(x[0], x[0], sorter=i + 9)",
    "T.einsum('ij,jk', x, x)",
    "T.einsum('ij->k', x)",
    "T.einsum('ii', x)",
    "T.einsum('i', x)",
    "T.einsum('i.j', x)",
    "T.einsum('ij,ij', x)",
    "T.tensordot(x, x, 1)",
    "T.linalg.cross(x.T, x.T)",
    "x.addmm(x, x)",
    "x.take(i + 9)",
    "x.put(i, x)",
    "x.index_fill(0, i + 9, 1)",
    "x.index_copy(1, i + 9, x)",
    "x.scatter_reduce(0, (i + 9)[None], x, 'amax')",
    "x.scatter_reduce(0, i[None], x, 'median')",
    "x.masked_scatter(x > 0, x[0])",
    "x.masked_select(x)",
    "x.repeat_interleave(i - 1, 1)",
    "x.repeat_interleave(i, 1, output_size=99)",
    "x.roll((1, 2), 0)",
    "x.hsplit(2)",
    "x.tensor_split(0)",
    "x.select_scatter(x, 0, 0)",
    "(i - 1).bincount()",
    "x[0].bincount()",
    "(x / 0).histc()",
    "x.multinomial(4)",
    "(x * 0).multinomial(1)",
    "(x / 0).multinomial(1)",
    "T.poisson(-x)",
    "T.normal(x, -x)",
    "x.exponential_(0)",
    "x.random_(3, 3)",
    "(x * 2).bernoulli()",
    "x.gcd(x)",
    "x.polygamma(-1)",
    "T.meshgrid(x, x)",
    "T.cdist(x, x.T)",
    "T.empty_strided((2,), (-1,))",
    "T.hann_window(-1)",
    "T.linalg.inv(x)",
    "T.linalg.inv(x.T @ x)",
    "T.linalg.cholesky(-x.T @ x)",
    "T.linalg.svd(x.long())",
    "T.linalg.solve(x @ x.T, x.T)",
    "T.linalg.norm(x, 3)",
    "T.linalg.lu_solve(x @ x.T, T.tensor([9, 9], dtype=T.int32), x)",
]


@pytest.mark.parametrize("code", BAD_CALLS)
def test_bad_calls_raise_what_pytorch_raises(code):
    def run(framework):
        eval(code, {"T": framework, "x": framework.ones(2, 3), "i": framework.tensor([0, 1, 0])})

    with pytest.raises((RuntimeError, IndexError, ValueError)) as theirs:
        run(torch)
    with pytest.raises(next(kind for kind in (RuntimeError, IndexError, ValueError) if theirs.errisinstance(kind))):
        run(T)
