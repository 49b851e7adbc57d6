"""`vmap`, `grad`, `jvp`, the Jacobians and `functional_call`, against PyTorch's."""

import pytest
from support.twins import assert_same_as_pytorch, doubles

import coldpress
from coldpress import func


def mixed(x, w):
    h = (x @ w).sin()
    h[0] *= 2
    return (h[:, 1:] * h[:, :1]).sum(0).cumsum(0)


def written(T, x, w):
    out = x.new_zeros(2, *x.shape)
    out[1] = x
    out[0].add_(w[:, 0]).mul_(x)
    return out + w[:3].t().scatter(1, T.tensor([[2], [0]]), x[:2, :1]).sum()


PROGRAMS = {
    "vmap": lambda T, x, w: T.vmap(mixed, (0, None))(x, w),
    "vmap of other dimensions": lambda T, x, w: T.vmap(lambda a: (a.t().reshape(-1), {"s": a.sum(0)}), 1, -1)(x),
    "nested vmap": lambda T, x, w: T.vmap(lambda a: T.vmap(lambda b: mixed(a * b, w))(w.t()))(x),
    "vmap in chunks": lambda T, x, w: T.vmap(mixed, (0, None), chunk_size=2)(x, w),
    "vmap with writes": lambda T, x, w: T.vmap(lambda a: written(T, a, w[:, :2]))(x),
    "vmap of a constant": lambda T, x, w: T.vmap(lambda a: w * 2)(x),
    "vmap with detach": lambda T, x, w: T.vmap(lambda a: a * a.detach())(x),
    "grad": lambda T, x, w: T.func.grad(lambda p: mixed(p["x"], p["w"]).sum())({"x": x[0], "w": w}),
    "grad with aux": lambda T, x, w: T.func.grad_and_value(lambda a, b: (mixed(a, b).sum(), a * 2), (0, 1), True)(
        x[0], w
    ),
    "grad of grad": lambda T, x, w: T.func.grad(T.func.grad(lambda s: (s * w).sin().sum()))(x[0, 0, 0]),
    "per-example grads": lambda T, x, w: T.vmap(T.func.grad(lambda b, a: mixed(a, b).sum()), (None, 0))(w, x),
    "grad of vmap": lambda T, x, w: T.func.grad(lambda b: T.vmap(mixed, (0, None))(x, b).sum())(w),
    "vjp": lambda T, x, w: T.func.vjp(mixed, x[0], w)[1](w[0, 1:]),
    "jvp": lambda T, x, w: T.func.jvp(mixed, (x[0], w), (x[1], w * 2)),
    "jvp of grad": lambda T, x, w: T.func.jvp(T.func.grad(lambda b: mixed(x[0], b).sum()), (w,), (w + 1,)),
    "vmap of jvp": lambda T, x, w: T.vmap(lambda v: T.func.jvp(lambda a: mixed(a, w), (x[0],), (v,)))(x),
    "jacrev": lambda T, x, w: T.func.jacrev(lambda a, b: (mixed(a, b), a.sum()), (0, 1))(x[0], w),
    "jacfwd": lambda T, x, w: T.func.jacfwd(lambda a, b: (mixed(a, b), a.sum()), (0, 1))(x[0], w),
    "vmap of jacrev": lambda T, x, w: T.vmap(T.func.jacrev(mixed), (0, None))(x, w),
    "jacrev of vmap": lambda T, x, w: T.func.jacrev(T.vmap(mixed, (0, None)), 1)(x, w),
    "hessian": lambda T, x, w: T.func.hessian(lambda a: mixed(a, w).sum())(x[0]),
}


@pytest.mark.parametrize("learns", [False, True], ids=["alone", "under backward"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_transforms(name, learns):
    def program(T):
        x, w = doubles(T, 5, 3, 4, learns=learns), doubles(T, 4, 6, learns=learns)
        results = coldpress._base.trees.leaves(PROGRAMS[name](T, x, w))
        if learns:
            sum((result**2).sum() for result in results).backward()
        return results, [result.requires_grad for result in results], x.grad, w.grad

    assert_same_as_pytorch(program)


@pytest.mark.parametrize("name", ["per-example grads", "vmap with writes", "jacfwd", "nested vmap"])
def test_transforms_compile(name, planned):
    compiled = coldpress.compile(PROGRAMS[name])
    for seed in range(2):
        inputs = coldpress, doubles(coldpress, 5, 3, 4, seed=seed), doubles(coldpress, 4, 6)
        got, expected = (coldpress._base.trees.leaves(run(*inputs)) for run in (compiled, PROGRAMS[name]))
        assert all(map(coldpress.allclose, got, expected))
    assert planned["plan runs"]


@pytest.mark.parametrize("create_graph", [False, True])
def test_functional(create_graph):
    def program(T):
        x, w, F = doubles(T, 3, 4, learns=True), doubles(T, 4, 6), T.autograd.functional

        def total(a, b):
            return mixed(a, b).sum()

        results = coldpress._base.trees.leaves([
            F.vjp(mixed, (x, w), w[0, 1:], create_graph),
            F.jvp(mixed, (x, w), (x * 2, w), create_graph),
            *(F.jacobian(mixed, (x, w), create_graph, vectorize=vectorize) for vectorize in (False, True)),
            F.jacobian(T.sin, x, create_graph),
            F.hessian(total, (x, w), create_graph),
            *(product(total, (x, w), (x * 2, w), create_graph) for product in (F.hvp, F.vhp)),
        ])  # fmt: skip
        return results, [result.requires_grad for result in results]

    assert_same_as_pytorch(program)


def test_per_example_gradients_and_an_ensemble_of_modules():
    def program(T):
        nn, F = T.nn, T.nn.functional
        nets = [
            nn.Sequential(
                nn.Conv2d(2, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(12), nn.Linear(12, 4)
            ).double()
            for _ in range(2)
        ]
        for number, net in enumerate(nets):
            net.load_state_dict({name: doubles(T, *p.shape, seed=number) for name, p in net.state_dict().items()})
        x, y = doubles(T, 5, 2, 6, 6), T.tensor([0, 3, 1, 1, 2])

        def loss(parameters, picture, label):
            return F.cross_entropy(T.func.functional_call(nets[0], parameters, picture[None]), label[None])

        parameters, _ = T.func.stack_module_state(nets)
        outputs = T.vmap(lambda p: T.func.functional_call(nets[0], p, (x,)))(parameters)
        outputs.square().sum().backward()
        each = T.vmap(T.func.grad(loss), (None, 0, 0))(dict(nets[1].named_parameters()), x, y)
        return each, outputs, [p.grad for p in parameters.values()], nets[0](x)

    assert_same_as_pytorch(program)


def test_functional_call_keeps_ties_and_restores_after_an_error():
    net = coldpress.nn.Sequential(*(coldpress.nn.Linear(1, 1, bias=False) for _ in range(2)))
    net[1].weight = original = net[0].weight
    three, one = coldpress.full((1, 1), 3.0), coldpress.ones(1)
    assert func.functional_call(net, {"0.weight": three}, one).item() == 9
    with pytest.raises(RuntimeError, match="missing keys"):
        func.functional_call(net, {"0.weight": three}, one, tie_weights=False, strict=True)
    with pytest.raises(RuntimeError, match="features"):
        func.functional_call(net, {"0.weight": three}, coldpress.ones(2))
    assert net[0].weight is net[1].weight is original


def cube(T, **more):
    class Cube(T.autograd.Function):
        generate_vmap_rule = "vmap" not in more

        @staticmethod
        def forward(x, w):
            return (x * w) ** 3

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs, output)
            ctx.save_for_forward(*inputs, output)

        @staticmethod
        def backward(ctx, grad):
            x, w, y = ctx.saved_tensors
            return 3 * grad * y / x, 3 * grad * y / w

    return type("Cube", (Cube,), {name: staticmethod(rule) for name, rule in more.items()}).apply


@pytest.mark.parametrize("own_rule", [False, True])
def test_a_function_under_vmap_and_backward(own_rule):
    def program(T):
        def rule(info, in_dims, x, w):
            return cube(T)(x, w), 0

        x, w, apply = (
            doubles(T, 5, 4, learns=True),
            doubles(T, 4, learns=True),
            cube(T, **{"vmap": rule} if own_rule else {}),
        )
        y = T.vmap(apply, (0, None))(x, w)
        first = T.autograd.grad(y.sum(), (x, w), create_graph=True)
        each = T.vmap(T.func.grad(lambda b, a: apply(a, b).sum()), (None, 0))(w, x)
        return y, first, T.autograd.grad((first[1] ** 2).sum() + each.sum(), (x, w))

    assert_same_as_pytorch(program)


def test_forward_mode_uses_a_functions_own_rule_or_refuses():
    x, w = doubles(coldpress, 4), doubles(coldpress, 4, seed=1)

    def untaped(ctx, grad):
        return grad.detach(), None

    with_rule = cube(coldpress, backward=untaped, jvp=lambda ctx, dx, dw: 3 * ctx.saved_tensors[2] / x * dx)
    for apply in (cube(coldpress), with_rule):
        assert func.jvp(lambda a: apply(a, w), (x,), (w,))[1].allclose(3 * x**2 * w**4)
    with pytest.raises(NotImplementedError, match="Cube needs a jvp"):
        func.jvp(lambda a: cube(coldpress, backward=untaped)(a, w), (x,), (w,))


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: coldpress.rand(20) + x,
        lambda x: coldpress.randn_like(x),
        lambda x: coldpress.nn.functional.dropout(x + 1),
        lambda x: coldpress.randperm(20),
        lambda x: (x + 0.5).bernoulli(),
        lambda x: x.clone().uniform_(),
    ],
)
def test_randomness(draw):
    x = coldpress.zeros(3, 20)
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(draw)(x)
    for randomness, distinct in (("same", 1), ("different", 3)):
        assert len(set(map(tuple, func.vmap(draw, randomness=randomness)(x).tolist()))) == distinct


def test_what_vmap_cannot_do_is_named():
    x, outside, escaped = coldpress.ones(3, 2), coldpress.zeros(2), []
    for action, error, message in [
        (lambda a: a * a.sum().item(), RuntimeError, "value for each example"),
        (lambda a: a[a > 0], RuntimeError, "value for each example"),
        (outside.add_, RuntimeError, "not batched"),
        (lambda a: 1, ValueError, "only return tensors"),
    ]:
        with pytest.raises(error, match=message):
            func.vmap(action)(x)
    with pytest.raises(ValueError, match="same size"):
        func.vmap(coldpress.add)(x, x.t())
    func.vmap(lambda a: escaped.extend([a, repr(a)]) or a)(x)
    assert "BatchedTensor" in escaped[1] and outside.tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="escaped"):
        escaped[0] + 1
