"""Passes over the graph, in order. Each says when it is valid; only two change a value, and those only by rounding."""

from .biases import split_biases
from .folding import fold_batch_norms, hoist_steady_work
from .fusion import fuse_attention, fuse_elementwise, fuse_epilogues, fuse_moments, fuse_reductions
from .layouts import choose_layouts
from .norms import split_norms
from .overlap import start_early
from .simplify import drop_dead_code, share_common_subexpressions

PASSES = (
    split_norms,
    share_common_subexpressions,
    fold_batch_norms,
    split_biases,
    drop_dead_code,
    choose_layouts,
    hoist_steady_work,
    fuse_elementwise,
    fuse_attention,
    fuse_reductions,
    fuse_epilogues,
    fuse_moments,
    start_early,
)
FOR_CPU_KERNELS = (fuse_attention, fuse_epilogues, fuse_moments)  # only those can run the groups that these make
