"""How each operator of Paddle 1 and 2 is called in Paddle 3.

A line has the old names, a colon, the new name, the inputs, `>`, the outputs, and after `;` the attributes that change.
An input is the first of its choices that is present: a slot, a slot with `*` as a list, or with `=` an attribute.
`old:new` renames an attribute, `old:` drops it, and `new=True` adds one. An operator that is not listed keeps its
name, and goes from `X`, and `Y` if it has that, to `Out`.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

_BOUNDS = "StartsTensor|StartsTensorList*|=starts EndsTensor|EndsTensorList*|=ends"
_AXES = "AxisTensor|AxisTensorList*|dim*|=dim"
_AVERAGED = "fake_quantize_dequantize_moving_average_abs_max"
_LINES = f"""
conv2d depthwise_conv2d conv3d: conv2d Input Filter > Output
conv2d_transpose depthwise_conv2d_transpose conv3d_transpose: conv2d_transpose Input Filter output_size*|=output_size Bias > Output
deformable_conv deformable_conv_v1: deformable_conv Input Offset Filter Mask > Output
pool2d pool3d: pool2d X ksize*|=ksize > Out
max_pool2d_with_index: max_pool2d_with_index X > Out Mask; ksize:kernel_size
batch_norm sync_batch_norm: batch_norm X Mean Variance Scale Bias > Y; data_layout:data_format
layer_norm: layer_norm X Scale Bias > Y
instance_norm: instance_norm X Scale Bias > Y; momentum:
group_norm: group_norm X Scale Bias > Y; data_layout:data_format
affine_channel: affine_channel X Scale Bias > Out
dropout: dropout X Seed dropout_prob|=dropout_prob > Out; dropout_implementation:mode
prelu: prelu X Alpha > Out
leaky_relu: leaky_relu X > Out; alpha:negative_slope
hard_swish: hardswish X > Out
hard_sigmoid: hardsigmoid X > Out
hard_shrink: hardshrink X > Out
brelu: hardtanh X > Out
softshrink: softshrink X > Out; lambda:threshold
mish: mish X > Out; threshold:
lookup_table_v2: embedding Ids W > Out
lookup_table: embedding Ids W > Out; in_column=True
rnn: rnn Input PreState* WeightList* SequenceLength > Out DropoutState State*
matmul: matmul X Y > Out; transpose_X:transpose_x transpose_Y:transpose_y head_number:
matmul_v2: matmul X Y > Out; trans_x:transpose_x trans_y:transpose_y
mul: flat_matmul X Y > Out; scale_x: scale_y: scale_out:
fc: flat_matmul Input W Bias > Out; in_num_col_dims:x_num_col_dims
addmm: addmm Input X Y > Out; Alpha:alpha Beta:beta
einsum: einsum Operands* > Out
elementwise_add: add X Y > Out
elementwise_sub: subtract X Y > Out
elementwise_mul: multiply X Y > Out
elementwise_div: divide X Y > Out
elementwise_floordiv: floor_divide X Y > Out
elementwise_mod: remainder X Y > Out
elementwise_max: maximum X Y > Out
elementwise_min: minimum X Y > Out
sum: add_n X* > Out
scale: scale X ScaleTensor|=scale > Out
pow: elementwise_pow X FactorTensor|=factor > Out
clip: clip X Min|=min Max|=max > Out
increment: increment X > Out; step:value
cast: cast X > Out; out_dtype:dtype
isnan_v2: isnan X > Out
isinf_v2: isinf X > Out
isfinite_v2: isfinite X > Out
reduce_sum: sum X {_AXES} > Out; keep_dim:keepdim out_dtype:dtype
reduce_mean: mean X {_AXES} > Out; keep_dim:keepdim
reduce_max: max X {_AXES} > Out; keep_dim:keepdim
reduce_min: min X {_AXES} > Out; keep_dim:keepdim
reduce_prod: prod X {_AXES} > Out; keep_dim:keepdim
reduce_all: all X {_AXES} > Out; keep_dim:keepdim
reduce_any: any X {_AXES} > Out; keep_dim:keepdim
arg_max: argmax X axis|=axis > Out
arg_min: argmin X axis|=axis > Out
argsort: argsort X > Out Indices
top_k top_k_v2: topk X K|=k > Out Indices
cumsum: cumsum X axis|=axis > Out
reshape reshape2: reshape X ShapeTensor*|Shape|=shape > Out; inplace:
transpose transpose2: transpose X > Out; axis:perm
squeeze squeeze2: squeeze X axes*|=axes > Out
unsqueeze unsqueeze2: unsqueeze X AxesTensorList*|AxesTensor|=axes > Out
flatten flatten2: to_matrix X > Out
flatten_contiguous_range: flatten X > Out
concat: concat X* AxisTensor|=axis > Out
stack: stack X* > Y
split: split X SectionsTensorList*|=sections AxisTensor|=axis > Out*
unbind: unbind X > Out*
unstack: unstack X > Y*
meshgrid: meshgrid X* > Out*
slice: slice Input {_BOUNDS} > Out
strided_slice: strided_slice Input {_BOUNDS} StridesTensor|StridesTensorList*|=strides > Out
set_value: set_slice Input ValueTensor {_BOUNDS} StepsTensorList*|=steps > Out; dtype:
tile: tile X RepeatTimes|repeat_times_tensor*|=repeat_times > Out
expand: tile X ExpandTimes|expand_times_tensor*|=expand_times > Out
expand_v2: expand X Shape|expand_shapes_tensor*|=shape > Out
expand_as_v2: expand_as X Y|target_tensor > Out
roll: roll X ShiftsTensor|=shifts > Out
repeat_interleave: repeat_interleave X RepeatsTensor > Out; Repeats:repeats dim:axis
tril_triu: tril X > Out
pad: pad X pad_value|=pad_value > Out
pad3d: pad3d X Paddings|=paddings > Out; value:pad_value
pad2d: pad2d X Paddings|=paddings > Out
shuffle_channel: channel_shuffle X > Out; group:groups
unfold: unfold X > Y
gather: gather X Index Axis|=axis > Out; overwrite:
gather_nd: gather_nd X Index > Out
index_select: index_select X Index > Out; dim:axis
index_sample: index_sample X Index > Out
index_put: index_put x indices* value > out
take_along_axis: take_along_axis Input Index > Result; Axis:axis
put_along_axis: put_along_axis Input Index Value > Result; Axis:axis Reduce:reduce Include_self:include_self
scatter: scatter X Ids Updates > Out
scatter_nd_add: scatter_nd_add X Index Updates > Out
where: where Condition X Y > Out
where_index: nonzero Condition > Out
masked_select: masked_select X Mask > Y
one_hot_v2: one_hot X depth_tensor|=depth > Out; dtype: allow_out_of_range:
sequence_mask: sequence_mask X MaxLenTensor|=maxlen > Y
shape: shape Input > Out
size: numel Input > Out
fill_constant: full_with_tensor ValueTensor|=value ShapeTensor|ShapeTensorList*|=shape > Out
constant_fill: full > Out
fill_any_like: full_like X =value > Out
fill_zeros_like: full_like X > Out
fill_constant_batch_size_like: full_batch_size_like Input > Out
assign_value: assign_value > Out
range: arange Start End Step > Out
linspace: linspace Start Stop Num > Out
eye: eye num_rows|=num_rows num_columns|=num_columns > Out
gaussian_random: gaussian ShapeTensor|ShapeTensorList*|=shape > Out
uniform_random: uniform ShapeTensor|ShapeTensorList*|=shape min|=min max|=max > Out; diag_val:
nearest_interp bilinear_interp: nearest_interp X OutSize SizeTensor* Scale > Out; data_layout:data_format by_sizes=True
nearest_interp_v2 linear_interp_v2 bilinear_interp_v2 bicubic_interp_v2 trilinear_interp_v2: nearest_interp X OutSize SizeTensor* Scale > Out; data_layout:data_format
grid_sampler: grid_sample X Grid > Output
affine_grid: affine_grid Theta OutputShape|=output_shape > Output
prior_box: prior_box Input Image > Boxes Variances
box_coder: box_coder PriorBox PriorBoxVar TargetBox > OutputBox
yolo_box: yolo_box X ImgSize > Boxes Scores
multiclass_nms multiclass_nms2 multiclass_nms3: multiclass_nms3 BBoxes Scores RoisNum > Out Index NmsRoisNum
matrix_nms: matrix_nms BBoxes Scores > Out Index RoisNum
nms: nms Boxes > KeepBoxesIdxs; iou_threshold:threshold
roi_align: roi_align X ROIs RoisNum > Out
roi_pool: roi_pool X ROIs RoisNum > Out
generate_proposals_v2: generate_proposals Scores BboxDeltas ImShape Anchors Variances > RpnRois RpnRoiProbs RpnRoisNum; pre_nms_topN:pre_nms_top_n post_nms_topN:post_nms_top_n
distribute_fpn_proposals: distribute_fpn_proposals FpnRois RoisNum > MultiFpnRois* MultiLevelRoIsNum* RestoreIndex
quantize_linear: quantize_linear X Scale ZeroPoint InAccum InState > Y
dequantize_linear: dequantize_linear X Scale ZeroPoint InAccum InState > Y
fake_quantize_dequantize_moving_average_abs_max: {_AVERAGED} X InScale InAccum InState > Out
moving_average_abs_max_scale: moving_average_abs_max_scale X InAccum InState > Out
select_input: select_input Mask X* > Out
write_to_array: array_write Out X I > Out
read_from_array: array_read X I > Out
lod_array_length: array_length X > Out
tensor_array_to_tensor: array_to_tensor X > Out OutIndex
"""  # noqa: E501


class Translation(NamedTuple):
    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    renamed: dict[str, str]
    fixed: dict[str, Any]


@functools.cache
def _listed() -> dict[str, Translation]:
    found: dict[str, Translation] = {}
    for line in _LINES.strip().splitlines():
        names, _, rest = line.partition(":")
        call, _, changes = rest.partition(";")
        (operator, *inputs), outputs = (side.split() for side in call.split(">"))
        renamed = dict(change.split(":") for change in changes.split() if ":" in change)
        fixed = {k: ast.literal_eval(v) for k, v in (change.split("=") for change in changes.split() if "=" in change)}
        found |= dict.fromkeys(names.split(), Translation(operator, inputs, outputs, renamed, fixed))
    return found


def translation(operator: str, slots: Container[str]) -> Translation:
    return _listed().get(operator) or Translation(operator, ["X", "Y"] if "Y" in slots else ["X"], ["Out"], {}, {})
