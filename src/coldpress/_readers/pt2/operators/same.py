"""The operators that take the same arguments as a public op of ours. Only what is listed here can be called."""

from __future__ import annotations

import coldpress as cp

from .... import fft, linalg, special
from ...._core.tensor import Tensor
from ....nn import functional as F
from .table import add

_FUNCTIONS = """
abs absolute acos acosh adaptive_avg_pool1d add addbmm addcdiv addcmul addmm addmv addr affine_grid_generator alias_copy
all amax amin aminmax angle any arange argmax argmin argsort argwhere as_strided as_strided_copy as_strided_scatter asin
asinh atan atan2 atanh atleast_1d atleast_2d atleast_3d avg_pool1d baddbmm bartlett_window bernoulli bilinear bincount
bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor blackman_window bmm broadcast_to
bucketize cat ceil celu channel_shuffle chunk clamp clamp_max clamp_min clip clone column_stack complex concat
concatenate conj constant_pad_nd conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
copysign cos cosh cosine_similarity count_nonzero cross cummax cummin cumprod cumsum deg2rad detach detach_copy diag
diag_embed diagonal diagonal_copy diagonal_scatter diff digamma dist div divide dot dstack empty empty_like
empty_permuted empty_strided eq equal erf erfc erfinv exp exp2 expm1 eye fill flatten flip fliplr flipud floor
floor_divide fmax fmin fmod frac full full_like gather ge greater greater_equal grid_sampler grid_sampler_2d
grid_sampler_3d gt hamming_window hann_window hardshrink heaviside hstack hypot imag index_add index_copy index_fill
index_select inner inverse isclose isfinite isin isinf isnan isneginf isposinf istft kaiser_window kron kthvalue le lerp
less less_equal lgamma linspace log log10 log1p log2 log_softmax logaddexp logcumsumexp logical_and logical_not
logical_or logical_xor logit logspace logsumexp lt masked_fill masked_scatter masked_select matmul max max_pool1d
max_pool2d max_pool3d maximum mean median min minimum mm mode moveaxis movedim mul multinomial multiply mv nan_to_num
nanmean nansum narrow narrow_copy native_group_norm native_layer_norm ne neg negative nonzero nonzero_static norm normal
not_equal ones ones_like outer pairwise_distance permute permute_copy pixel_shuffle pixel_unshuffle polar pow prelu prod
quantile rad2deg rand rand_like randint randn randn_like randperm ravel real reciprocal relu remainder renorm
repeat_interleave reshape resolve_conj rms_norm roll rot90 round rsqrt rsub scalar_tensor scatter scatter_add
scatter_reduce searchsorted select select_copy select_scatter selu sgn sigmoid sign signbit sin sinc sinh slice_scatter
softmax sort split split_copy split_with_sizes split_with_sizes_copy sqrt square squeeze squeeze_copy stack std std_mean
sub subtract sum swapaxes swapdims t t_copy take take_along_dim tan tanh tensor_split threshold tile topk trace
transpose transpose_copy tril tril_indices triu triu_indices true_divide trunc unbind unbind_copy unflatten unsafe_chunk
unsafe_split unsqueeze unsqueeze_copy var var_mean view_as_complex view_as_real vstack where xlogy zeros zeros_like
"""
_METHODS = """
__and__ __iand__ __ior__ __ixor__ __lshift__ __or__ __rshift__ __xor__ abs_ add_ addcdiv_ addcmul_ bernoulli_
bitwise_and_ bitwise_or_ ceil_ clamp_ clamp_max_ clamp_min_ clip_ contiguous copy_ cos_ cumsum_ div_ exp_ expand_as
fill_ fill_diagonal_ floor_ floor_divide_ index_add_ index_copy_ index_fill_ item lerp_ log_ logical_and_ logical_not_
logical_or_ masked_fill_ masked_scatter_ mul_ neg_ new_empty new_full new_ones new_zeros normal_ pow_ reciprocal_ relu_
remainder_ repeat reshape_as round_ rsqrt_ scatter_ scatter_add_ scatter_reduce_ sigmoid_ sin_ sqrt_ squeeze_ sub_ t_
tanh_ transpose_ tril_ triu_ type_as unfold uniform_ unsqueeze_ zero_
"""
_LAYERS = """
adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d celu_ gelu glu hardsigmoid hardswish hardtanh hardtanh_
leaky_relu leaky_relu_ linear mish one_hot pad relu6 selu_ silu softplus softshrink threshold_
"""
_PREFIXED = (
    (
        "linalg_",
        linalg,
        "cholesky cross det inv matrix_exp matrix_norm norm pinv solve solve_triangular vecdot vector_norm",
    ),
    (
        "fft_",
        fft,
        "fft fft2 fftfreq fftn fftshift ifft ifft2 ifftn ifftshift irfft irfft2 irfftn rfft rfft2 rfftfreq rfftn",
    ),
    (
        "special_",
        special,
        "entr erf erfc erfcx expit gammaln i0 i0e i1 i1e log1p log_ndtr log_softmax logit ndtr softmax xlog1py",
    ),
)


for _prefix, _home, _names in (("", cp, _FUNCTIONS), ("", Tensor, _METHODS), ("", F, _LAYERS), *_PREFIXED):
    for _name in _names.split():
        add(_prefix + _name)(getattr(_home, _name))
