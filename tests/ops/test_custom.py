"""Users' ops work wherever ours do."""

import pickle

import pytest
from support.processes import python
from support.twins import doubles

import coldpress
from coldpress import func
from coldpress import kernels as kl


@kl.pointwise
def snake(x, frequency, *, power=2):
    wave = kl.sin(frequency * x)
    return x + (wave * wave if power == 2 else wave) / frequency


snake.gradients(x=lambda grad, x, frequency: grad * (1 + (2 * frequency * x).sin()))


def _rows(x):
    if len(x.shape) != 2:
        raise ValueError("expected a matrix")
    return kl.Spec(x.shape[:1], x.dtype), kl.Spec(x.shape[:1], x.dtype)


@kl.op(outputs=_rows, tasks=lambda x: x.shape[:1])
def moments(x, total, energy):
    for (row,) in kl.parallel():
        sums = kl.Variable(0, x.dtype), kl.Variable(0, x.dtype)
        for column in kl.range(x.shape[1]):
            kl.check(~kl.isnan(x[row, column]), row, column)
            sums[0].value += x[row, column]
            sums[1].value += x[row, column] * x[row, column]
        total[row], energy[row] = sums[0].value, sums[1].value


def _moments_gradient(grads, x):
    first, second = (0 if grad is None else grad[:, None] for grad in grads)
    return first + 2 * second * x


moments.gradients(x=_moments_gradient)


def ours(x):
    h = x + (3 * x).sin() ** 2 / 3
    return h.sum(1) * (h * h).sum(1)


def theirs(x):
    total, energy = moments(snake(x, 3))
    return total * energy


@pytest.mark.parametrize(
    "use",
    [
        lambda f, x: f(x),
        lambda f, x: f(x.t()[::2]),
        lambda f, x: f(x[:0]),
        lambda f, x: func.hessian(lambda a: f(a).sum())(x),
        lambda f, x: func.jvp(f, (x,), (x + 1,))[1],
        lambda f, x: func.vmap(func.grad(lambda a: f(a).sum()))(coldpress.stack([x, -x])),
        lambda f, x: coldpress.compile(func.grad(lambda a: f(a * 2).sum()))(x),
    ],
)
def test_against_the_composition(use, planned, guarded):
    x = doubles(coldpress, 3, 5)
    assert use(theirs, x).allclose(use(ours, x))


def test_a_pointwise_op_promotes_fuses_and_takes_out(planned):
    x = coldpress.arange(19)
    assert [snake(x.to(dtype), 2).dtype for dtype in (coldpress.int64, coldpress.bfloat16)] == [
        coldpress.float32,
        coldpress.bfloat16,
    ]
    assert snake(x, frequency=2, power=1, out=coldpress.empty(0)).allclose(x + (2 * x).sin() / 2)
    assert pickle.loads(pickle.dumps(snake)) is snake
    compiled = coldpress.compile(lambda x: snake(x * 2.0, 3).relu())
    compiled(x)
    entry, live = compiled._history.planned[0]
    assert len(entry.plans[live].schedule.parts[0].kernels) == 1


def test_mistakes_are_named():
    x = coldpress.ones(2, 2, requires_grad=True)
    for action, error, message in [
        (lambda: snake(1.0, x).sum().backward(), NotImplementedError, "snake has no gradient for frequency"),
        (lambda: snake(x), TypeError, "frequency"),
        (lambda: snake(x, 1, power=x), TypeError, "power is a constant"),
        (lambda: moments(x[0]), ValueError, "expected a matrix"),
        (lambda: moments(x * coldpress.nan), RuntimeError, "moments: a check failed"),
        (lambda: kl.pointwise(lambda x: x).gradients(y=lambda grad: grad), TypeError, "no input named 'y'"),
        (lambda: kl.pointwise(lambda x: x).gradients(x=lambda g: g), TypeError, r"cannot ask for \['g'\]"),
        (lambda: kl.pointwise(lambda x: x if x > 0 else -x)(x), TypeError, "kl.where"),
    ]:
        with pytest.raises(error, match=message):
            action()


def test_an_edited_op_is_never_read_from_the_cache():
    source = "from coldpress import kernels as kl; print(kl.pointwise(lambda x: x + {})(T.ones(1)).item())"
    assert [python(source.format(step)) for step in (1, 2)] == ["2.0", "3.0"]
