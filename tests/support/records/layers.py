"""Convolution, pooling, normalisation and losses."""

from .base import ALIKE, FLOATS, Data, function, indices, positive, record

IMAGES = [
    [(2, 3, 7, 9), (5, 3, 3, 2), (5,)],
    [(0, 3, 5, 5), (2, 3, 3, 3)],
    [(1, 5, 5), (20, 1, 1, 1)],
    [(1, 17, 4, 5), (35, 17, 3, 3)],
]
record("F.conv2d", function("F.conv2d"), IMAGES)
record("F.conv2d strided", function("F.conv2d", stride=(2, 3), padding=(2, 1), dilation=(2, 1)), IMAGES[:2])
record("F.conv2d same", function("F.conv2d", padding="same"), IMAGES[:1])
record(
    "F.conv2d groups",
    function("F.conv2d", padding=1, groups=3),
    [[(2, 6, 4, 5), (9, 2, 3, 3), (9,)], [(2, 3, 4, 4), (3, 1, 3, 3)]],
)
record("F.conv1d", function("F.conv1d", stride=2, padding=1), [[(2, 3, 11), (4, 3, 3), (4,)]], (*FLOATS, "int64"))
record("F.conv3d", function("F.conv3d", padding=(0, 1, 1)), [[(2, 2, 3, 4, 5), (3, 2, 2, 3, 2), (3,)]], FLOATS[:2])
for rank in (1, 2, 3):
    sizes, taps = (4, 5, 3)[:rank], (3, 2, 2)[:rank]
    record(
        f"F.conv_transpose{rank}d",
        function(f"F.conv_transpose{rank}d", stride=2, padding=1, output_padding=1, groups=2),
        [[(2, 4, *sizes), (4, 3, *taps), (6,)]],
        FLOATS[:2],
    )
    sizes = (7, 9, 6)[:rank]
    POOLED = [[(2, 11, *sizes)], [(3, *sizes)], [(0, 2, *sizes)]] + [[(1, 70, 4, 4)]] * (rank == 2)
    dtypes = FLOATS if rank == 2 else FLOATS[:2]
    for name, args in {
        "max_pool": (3, 2, 1),
        "avg_pool": (3, 2, 1),
        "adaptive_max_pool": (4,),
        "adaptive_avg_pool": (4,),
    }.items():
        record(f"F.{name}{rank}d", function(f"F.{name}{rank}d", *args), POOLED, dtypes)
record(
    "F.conv_transpose2d dilated",
    function("F.conv_transpose2d", output_padding=1, dilation=2),
    [[(1, 2, 3, 4), (2, 3, 2, 2)]],
    FLOATS[:2],
)
record(
    "F.max_pool2d indices",
    function("F.max_pool2d", (2, 3), 2, 1, 2, True, True),
    [[(2, 5, 8, 9)]],
    FLOATS[:2],
    extremes=True,
)
record("F.avg_pool2d ceil", function("F.avg_pool2d", 3, 2, 1, True, False), [[(2, 5, 6, 8)]])
record("F.avg_pool2d divisor", function("F.avg_pool2d", 2, divisor_override=3), [[(2, 5, 5, 4)]])
record("F.adaptive_avg_pool2d global", function("F.adaptive_avg_pool2d", 1), [[(2, 5, 3, 4)]])
record(
    "hidden order",
    lambda T, x, w: (T.conv2d(x, w).relu() + x[:, :1]).softmax(1).flatten(1) * 2,
    [[(2, 3, 4, 5), (9, 3, 1, 1)]],
)


def batch_norm(training):
    def call(T, x, mean, variance, *affine):
        mean, variance = mean.clone(), variance.clone()
        return T.nn.functional.batch_norm(x, mean, variance, *affine, training=training), mean, variance

    return call


NORMALIZED = [
    [shape, Data(shape[1:2], learns=False), positive(shape[1], learns=False), *[shape[1:2]] * affine]
    for shape, affine in (((4, 3), 2), ((3, 19, 2, 5), 2), ((2, 1, 9), 0), ((5, 2, 3), 1))
]
record("F.batch_norm", batch_norm(True), NORMALIZED)
record("F.batch_norm eval", batch_norm(False), NORMALIZED)
record(
    "F.layer_norm",
    lambda T, x, *rest: T.nn.functional.layer_norm(x, x.shape[-1:], *rest),
    [[(3, 2, 19), (19,), (19,)], [(5,)], [(0, 4), (4,)], [(4, 3), (3,)]],
)
record(
    "F.group_norm", lambda T, x, *rest: T.nn.functional.group_norm(x, 2, *rest), [[(3, 4, 5, 2), (4,), (4,)], [(2, 6)]]
)

CLASSES = [
    [(7, 5), indices(5, 7)],
    [(5,), indices(5)],
    [(3, 19, 2, 4), indices(19, 3, 2, 4), positive(19, learns=False)],
]
for reduction in ("mean", "sum", "none"):
    options = {"reduction": reduction, "ignore_index": 1}
    record(f"F.nll_loss {reduction}", function("F.nll_loss", **options), CLASSES[::2])
    record(f"F.cross_entropy {reduction}", function("F.cross_entropy", reduction=reduction), CLASSES)
    record(
        f"F.cross_entropy smoothed {reduction}",
        function("F.cross_entropy", label_smoothing=0.2, **options),
        CLASSES[::2],
    )
record("F.cross_entropy empty", function("F.cross_entropy", reduction="sum"), [[(0, 5), indices(5, 0)]])
record(
    "F.cross_entropy soft",
    function("F.cross_entropy", label_smoothing=0.1),
    [[(7, 5), positive(7, 5), positive(5, learns=False)], [(5,), positive(5)]],
)
for name in ("mse_loss", "l1_loss", "binary_cross_entropy_with_logits"):
    record(f"F.{name}", function(f"F.{name}", reduction="sum"), ALIKE)
