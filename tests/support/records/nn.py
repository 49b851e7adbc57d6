"""`nn.functional` beyond the layers that `layers.py` has."""

from .base import ALIKE, FLOATS, ONE, Data, composed, function, indices, mask, positive, record

WIDE = FLOATS[:2]
SOME = [[()], [(3, 2, 19)]]
ROWS = [[(4, 5), (4, 5)]]


def F(T):
    return T.nn.functional


def chances(*shape):
    return Data(shape, 0.05, 0.95)


def signs(T, chosen):
    return chosen.long() * 2 - 1


# PyTorch's gradient has a float32 constant in it.
record("F.hardsigmoid", function("F.hardsigmoid"), ONE, ("float32", "float16", "bfloat16"))
for name in ("hardswish", "mish", "softshrink"):
    record(f"F.{name}", function(f"F.{name}"), ONE)
record("F.threshold", function("F.threshold", 0.5, -2), ONE, (*FLOATS, "int64"), extremes=True)
for name in ("selu", "celu", "hardshrink", "tanhshrink", "softsign", "rrelu"):
    composed(f"F.{name}", function(f"F.{name}"), SOME)
composed("F.prelu", function("F.prelu"), [[(2, 3, 5), (3,)], [(7,), (1,)]])
composed("F.glu", function("F.glu", 0), [[(4, 5)]])
composed("F.softmin", function("F.softmin", 1), [[(4, 5)]])

IMAGE = [[(2, 3, 5, 7)]]
record("F.interpolate", function("F.interpolate", (8, 3), mode="bilinear"), [*IMAGE, [(1, 19, 2, 1)], [(0, 2, 3, 3)]])
for mode, options in {
    "nearest": {},
    "nearest-exact": {},
    "bicubic": {"align_corners": True},
    "bilinear": {"antialias": True},
    "lanczos": {"antialias": True},
}.items():
    composed(f"F.interpolate {mode}", function("F.interpolate", None, (1.7, 0.6), mode, **options), IMAGE, WIDE)
composed("F.interpolate linear", function("F.interpolate", 11, None, "linear"), [[(2, 3, 5)]], WIDE)
composed("F.interpolate trilinear", function("F.interpolate", None, 1.5, "trilinear"), [[(1, 2, 2, 3, 4)]], WIDE)
for mode, padding in (("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection")):
    samples = [[(2, 3, 4, 5), Data((2, 3, 2, 2), -2, 2)]]
    composed(f"F.grid_sample {mode}", function("F.grid_sample", mode, padding, False), samples, WIDE)
composed("F.affine_grid", function("F.affine_grid", (2, 1, 3, 4), False), [[(2, 2, 3)]], WIDE)

composed("F.unfold", function("F.unfold", (2, 3), 1, 1, 2), IMAGE, WIDE)
composed("F.fold", function("F.fold", (3, 4), 2, padding=(1, 0)), [[(2, 8, 12)]], WIDE)
composed("F.pixel_shuffle", function("F.pixel_shuffle", 2), [[(2, 8, 3, 1)]], WIDE)
composed("F.pixel_unshuffle", function("F.pixel_unshuffle", 2), [[(3, 4, 6)]], WIDE)
composed("F.channel_shuffle", function("F.channel_shuffle", 2), [[(2, 6, 3)]], WIDE)
composed("F.lp_pool2d", function("F.lp_pool2d", 3, 2, ceil_mode=True), [[positive(2, 3, 5, 7)]], WIDE)
composed(
    "F.max_unpool2d", lambda T, x: F(T).max_unpool2d(*F(T).max_pool2d_with_indices(x, 2), 2), [[(2, 3, 4, 6)]], WIDE
)
composed(
    "F.fractional_max_pool2d",
    lambda T, x, draws: F(T).fractional_max_pool2d(x, 2, (3, 4), None, True, draws),
    [[(2, 3, 5, 7), Data((2, 3, 2), 0, 1, learns=False)]],
    WIDE,
)

composed("F.instance_norm", lambda T, x, *rest: F(T).instance_norm(x, None, None, *rest), [[(2, 3, 5), (3,), (3,)]])
composed("F.rms_norm", lambda T, x, weight: F(T).rms_norm(x, (5,), weight), [[(3, 5), (5,)]])
composed("F.local_response_norm", function("F.local_response_norm", 2, 0.5), IMAGE, WIDE)
composed("F.normalize", function("F.normalize"), [[(4, 5)]], WIDE)
composed("native_layer_norm", lambda T, x: T.native_layer_norm(x, (5,), None, None, 1e-5), [[(4, 5)]], WIDE)
for name in ("cosine_similarity", "pairwise_distance"):
    composed(f"F.{name}", function(f"F.{name}"), ROWS, WIDE)
composed("F.pdist", function("F.pdist"), [[(4, 3)]], WIDE, smooth=False)
composed("F.bilinear", function("F.bilinear"), [[(2, 3), (2, 4), (5, 3, 4), (5,)]], WIDE)

record("F.huber_loss", function("F.huber_loss", "none", 1.5), ALIKE)
record("F.binary_cross_entropy", function("F.binary_cross_entropy"), [[chances(3, 19), chances(3, 19)]])
record("F.gaussian_nll_loss", function("F.gaussian_nll_loss", full=True), [[(4, 5), (4, 5), positive(4)]], WIDE)
composed("F.smooth_l1_loss", function("F.smooth_l1_loss", beta=0.5), ROWS)
composed("F.kl_div", function("F.kl_div", reduction="batchmean"), [[(4, 5), chances(4, 5)]], WIDE)
composed("F.poisson_nll_loss", function("F.poisson_nll_loss", full=True), [[(4, 5), positive(4, 5)]], WIDE)
composed("F.multilabel_soft_margin_loss", function("F.multilabel_soft_margin_loss"), ROWS, WIDE)
composed("F.multi_margin_loss", function("F.multi_margin_loss", 2), [[(4, 5), indices(5, 4)]], WIDE)
composed("F.multilabel_margin_loss", function("F.multilabel_margin_loss"), [[(6, 3), indices(3, 6, 3, low=-1)]], WIDE)
composed("F.triplet_margin_loss", function("F.triplet_margin_loss", swap=True), [[(4, 5)] * 3], WIDE)
for name, shapes in {
    "margin_ranking_loss": [(9,), (9,)],
    "cosine_embedding_loss": [(9, 2), (9, 2)],
    "hinge_embedding_loss": [(9,)],
    "soft_margin_loss": [(9,)],
}.items():
    composed(
        f"F.{name}",
        lambda T, *x, name=name: getattr(F(T), name)(*x[:-1], signs(T, x[-1]).to(x[0].dtype)),
        [[*shapes, mask(9)]],
        WIDE,
    )


def ctc(T, x, targets):
    """The third target is too long for its input, and the fourth is empty."""
    return F(T).ctc_loss(x.log_softmax(2), targets, (7, 5, 2, 3), (3, 2, 3, 0), reduction="none", zero_infinity=True)


LABELLED = [[(7, 4, 3), indices(3, 4, 3, low=1)], [(7, 4, 5), indices(5, 8, low=1)]]
record("F.ctc_loss", ctc, LABELLED, WIDE, smooth=False)

composed(
    "F.embedding by frequency",
    function("F.embedding", scale_grad_by_freq=True),
    [[indices(3, 2, 4), (3, 5)]],
    WIDE,
    smooth=False,
)
for mode in ("sum", "mean", "max"):
    composed(
        f"F.embedding_bag {mode}",
        lambda T, x, table, mode=mode: F(T).embedding_bag(x, table, T.tensor([0, 2, 2, 7]), mode=mode, padding_idx=1),
        [[indices(6, 9), (6, 5)]],
        WIDE,
        smooth=False,
    )

HEADS = [(2, 4, 3, 5), (2, 4, 2, 5), (2, 4, 2, 3)]
attention = "F.scaled_dot_product_attention"
record(f"{attention} tiled", function(attention, is_causal=True), [[(2, 1, 5, 3), (2, 1, 6, 3), (2, 1, 6, 2)]])
composed(attention, function(attention), [[*HEADS, mask(2, 1, 3, 2)], [*HEADS, (3, 2)]])
composed(
    f"{attention} grouped",
    function(attention, is_causal=True, scale=0.3, enable_gqa=True),
    [[(2, 4, 3, 5), (2, 2, 4, 5), (2, 2, 4, 5)]],
    WIDE,
)
