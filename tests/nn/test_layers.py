"""Layers against PyTorch's, and what every module can do."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from support.twins import filled, in_both, values

import coldpress as T
from coldpress import nn

LAYERS = {
    "Linear(5, 7)": (3, 5),
    "Conv1d(2, 4, 3, padding='same', padding_mode='circular')": (2, 2, 6),
    "Conv2d(4, 6, (3, 2), 2, 1, groups=2, bias=False, padding_mode='reflect')": (2, 4, 5, 6),
    "Conv3d(1, 2, 2)": (1, 1, 3, 3, 3),
    "BatchNorm1d(3, momentum=None)": (4, 3),
    "BatchNorm2d(3)": (2, 3, 4, 4),
    "BatchNorm3d(2, affine=False, track_running_stats=False)": (2, 2, 2, 2, 2),
    "LayerNorm((3, 4), bias=False)": (2, 3, 4),
    "GroupNorm(2, 4)": (2, 4, 3),
    "Unflatten(1, (2, -1))": (2, 6),
    **dict.fromkeys(
        [f"{kind}Pool{rank}d(2)" for kind in ("Max", "Avg", "AdaptiveMax", "AdaptiveAvg") for rank in (2, 3)],
        (2, 3, 5, 4),
    ),
    **dict.fromkeys([f"{kind}Pool1d(2)" for kind in ("Max", "Avg", "AdaptiveMax", "AdaptiveAvg")], (2, 3, 5)),
    **dict.fromkeys(
        ["ReLU()", "ReLU6()", "LeakyReLU(0.3)", "ELU(2)", "GELU()", "SiLU()", "Sigmoid()", "Tanh()"], (2, 9)
    ),
    **dict.fromkeys(["Hardtanh(0, 1)", "Softplus(2)", "LogSigmoid()", "Softmax(1)", "LogSoftmax(dim=0)"], (2, 9)),
    **dict.fromkeys(["SELU(True)", "CELU(0.5)", "Mish()", "Hardswish()", "Hardsigmoid()", "Threshold(0.1, 2)"], (2, 9)),
    **dict.fromkeys(["PReLU(9)", "GLU(0)", "Softshrink()", "Hardshrink(1)", "Softsign()", "Softmin(1)"], (2, 9)),
    **dict.fromkeys(
        [
            "ConvTranspose2d(4, 2, 3, 2, 1, 1, 2, dilation=(1, 2))",
            "InstanceNorm2d(4, affine=True, track_running_stats=True)",
            "InstanceNorm3d(2)",
            "BatchNorm2d(4, bias=False)",
            "RMSNorm(6)",
            "LocalResponseNorm(2, 0.5)",
            "LPPool2d(2, 2)",
            "Softmax2d()",
            "ZeroPad2d(1)",
            "ConstantPad1d((1, -1), 2.5)",
            "ReflectionPad2d((1, 2, 0, 3))",
            "ReplicationPad3d(1)",
            "CircularPad2d(2)",
            "Upsample(scale_factor=2, mode='bicubic')",
            "UpsamplingBilinear2d((3, 7))",
            "Sequential(Unfold(2, stride=2), Fold((4, 6), 2, stride=2))",
            "Sequential(PixelShuffle(2), PixelUnshuffle(2), ChannelShuffle(2))",
        ],
        (2, 4, 4, 6),
    ),
    **dict.fromkeys(["Flatten()", "Identity(3)", "Dropout(0)", "Dropout2d(1)"], (2, 3, 2, 2)),
}


def close(ours, theirs):
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-4, 1e-5)


@pytest.mark.parametrize("code", LAYERS)
def test_a_layer_follows_pytorchs_with_weights_passed_through_safetensors(code, tmp_path):
    ours, theirs = eval(code, vars(nn).copy()), eval(code, vars(torch.nn).copy())
    T.safetensors.save_file(ours.state_dict(), tmp_path / "weights")
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"))
    for training in (True, True, False):
        x = T.randn(LAYERS[code])
        close(ours.train(training)(x.clone()), theirs.train(training)(torch.from_dlpack(x)))
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for a, b in zip(ours.state_dict().values(), theirs.state_dict().values()):
        close(a, b)


@pytest.mark.filterwarnings("ignore:.*size_average")
@pytest.mark.parametrize(
    "code",
    [
        "CrossEntropyLoss(w, label_smoothing=0.1)(x, classes)",
        "NLLLoss(w, False, 1)(x, classes)",
        "MultiMarginLoss(2, 0.5, w)(x, classes)",
        "MSELoss(reduce=False)(x, y)",
        "L1Loss()(x, y)",
        "HuberLoss('sum', 0.5)(x, y)",
        "KLDivLoss(reduction='batchmean')(x, y)",
        "PoissonNLLLoss(False)(y, y)",
        "GaussianNLLLoss()(x, y, 0.5)",
        "BCELoss(w)(y, 1 - y)",
        "BCEWithLogitsLoss(pos_weight=w)(x, y)",
        "MarginRankingLoss(0.5)(x, y, x.sign())",
        "TripletMarginWithDistanceLoss(distance_function=CosineSimilarity())(x, y, -x)",
        "CTCLoss(2)(x.log_softmax(1), classes[:2], (4,), (2,))",
        "filled(T, LinearCrossEntropyLoss(3, 3, bias=True, weight=w))(x, classes)",
        "filled(T, AdaptiveLogSoftmaxWithLoss(3, 5, [1, 2], 1.5))(x, classes)",
        "filled(T, AdaptiveLogSoftmaxWithLoss(3, 5, [1, 2], 1.5)).log_prob(x)",
        "filled(T, Bilinear(3, 3, 2))(x, y)",
        "Embedding.from_pretrained(x, padding_idx=-3, max_norm=1)(classes)",
        "EmbeddingBag.from_pretrained(x, mode='sum', include_last_offset=True)(classes[:3], T.tensor([0, 3]), w)",
        "filled(T, ConvTranspose1d(4, 2, 3, 3))(x, output_size=(2, 11))",
        "MaxUnpool1d(2)(*MaxPool1d(2, return_indices=True)(x), output_size=(3,))",
    ],
)
@in_both
def test_losses_and_layers_of_several_inputs(T, code):
    x, y, w = values(T, 4, 3), values(T, 4, 3, seed=1).sigmoid(), values(T, 3).exp()
    return eval(code, {**vars(T.nn), **locals(), "filled": filled, "classes": T.tensor([0, 1, 1, 2])})


@pytest.mark.parametrize(
    "code",
    [
        *(
            "nn.Linear(300, 200).weight",
            "nn.Linear(3, 50_000).bias",
            "nn.Conv2d(30, 200, 3).weight",
            "nn.Embedding(300, 200, 1).weight",
            "nn.ConvTranspose2d(30, 200, 3).weight",
            "nn.Bilinear(30, 50, 40).weight",
            "nn.LSTM(100, 150).weight_ih_l0",
            "nn.MultiheadAttention(150, 2).in_proj_weight",
            "nn.init.trunc_normal_(T.empty(60_000), std=0.02)",
            "nn.init.trunc_normal_(T.empty(60_000), 1, 2, -1, 2)",
        ),
        *(
            f"nn.init.{name}_(T.empty(100, 60, 3, 3))"
            for name in ("xavier_uniform", "xavier_normal", "kaiming_uniform")
        ),
        "nn.init.kaiming_normal_(T.empty(100, 60, 3, 3), mode='fan_out', nonlinearity='tanh')",
    ],
)
def test_initial_values_are_distributed_as_pytorchs(code):
    torch.manual_seed(0)
    ours, theirs = (eval(code, {"T": module, "nn": module.nn}).detach().numpy() for module in (T, torch))
    quantiles = [0.02, 0.25, 0.5, 0.75, 0.98]
    np.testing.assert_allclose(np.quantile(ours, quantiles), np.quantile(theirs, quantiles), atol=0.05 * theirs.std())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(T.ones(2))
        self.register_buffer("scratch", T.zeros(1), persistent=False)
        self.layers = nn.ModuleList([nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False)])
        self.heads = nn.ModuleDict({"tied": self.layers[0]})

    def forward(self, x):
        return self.heads["tied"](self.layers[0](x)) * self.scale


def test_a_module_lists_and_converts_what_it_holds():
    model = Network()
    assert [name for name, _ in model.named_parameters()] == ["scale", "layers.0.weight", "layers.0.bias"]
    assert "heads.tied.weight" in model.state_dict() and "scratch" not in model.state_dict()
    scale, twin = model.scale, copy.deepcopy(model)
    model(T.ones(1, 2)).sum().backward()
    model.double().eval()
    assert model.scale is scale and scale.grad.dtype is T.float64 and not model.get_submodule("layers.1").training
    assert model.layers[1].num_batches_tracked.dtype is T.int64 and twin.scale.dtype is T.float32
    assert twin.heads["tied"] is twin.layers[0] is not model.layers[0]
    model.zero_grad()
    assert scale.grad is None
    with pytest.raises(TypeError, match="cannot assign a Tensor to 'scale'"):
        model.scale = T.ones(2)
    del model.scale
    assert not hasattr(model, "scale")


def test_sequences_and_hooks():
    model = nn.Sequential(nn.ReLU(), nn.Linear(1, 2, bias=False)).append(nn.Tanh())
    del model[0]
    assert repr(model[:1]) == "Sequential(\n  (0): Linear(in_features=1, out_features=2, bias=False)\n)"
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda _, args: args[0] + 1)
    with layer.register_forward_hook(lambda _, args, output: output * 10):
        assert layer(1) == 20
    assert layer(1) == 2


def test_a_state_dict_that_does_not_fit_changes_nothing():
    model = nn.Linear(2, 3)
    before = model.bias.tolist()
    with pytest.raises(
        RuntimeError, match=r"Unexpected key.*extra.*\n\tsize mismatch for weight: \(2, 2\) given, \(3, 2\)"
    ):
        model.load_state_dict({"bias": T.zeros(3), "weight": T.zeros(2, 2), "extra": T.zeros(1)})
    assert model.bias.tolist() == before
    assert model.load_state_dict({"bias": T.zeros(3)}, strict=False) == (["weight"], []) and not model.bias.any()


def test_safetensors_holds_every_dtype_and_layout(tmp_path):
    dtypes = [item for item in vars(T).values() if isinstance(item, T.dtype) and item is not T.complex128]
    tensors = {str(dtype): T.arange(6).view(2, 3).t().to(dtype) for dtype in dtypes} | {
        "scalar": T.tensor(1.5),
        "empty": T.ones(0, 2),
    }
    path = tmp_path / "all.safetensors"
    T.safetensors.save_file(tensors, path)
    loaded = T.safetensors.load_file(path)
    assert {k: (v.dtype, v.shape, v.tolist()) for k, v in loaded.items()} == {
        k: (v.dtype, v.shape, v.tolist()) for k, v in tensors.items()
    }
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"all\.safetensors is damaged"):
        T.safetensors.load_file(path)
