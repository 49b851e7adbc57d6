"""Every ready-made network and every outside model, on this machine, on Arm under an emulator, and as WebAssembly."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.libraries import assert_agree

import coldpress as T
from coldpress import models, nn
from coldpress._base import trees

pytestmark = pytest.mark.full
TARGETS = ("host", "aarch64", "wasm")
BATCH, TEXT = {0: "batch"}, {0: "batch", 1: "length"}
BERT = models.BertConfig(
    vocab_size=50, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48
)
GPT2 = models.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=2)
CASES = sorted(path.parent for path in (Path(__file__).resolve().parents[3] / "shared" / "models").rglob("case.json"))


def results(model, calls, dynamic_shapes, target, folder):
    """Of a library exported with the first call's arguments: for each call, a list of tensors."""
    path = folder / ("model.wasm" if target == "wasm" else "model.so")
    T.export(model, calls[0], path, target, dynamic_shapes)
    try:
        if target == "host":
            library = T.load_library(path)
            return [trees.leaves(library(*call)) for call in calls]
        from support.c_runner import run_compiled
        from support.wasm import run_wasm

        arrays = [[tensor.numpy() for tensor in trees.leaves(call)] for call in calls]
        found = run_wasm(path, arrays) if target == "wasm" else run_compiled(path, arrays, arm=True)
        return [[*map(T.tensor, each)] for each in found]
    finally:
        path.unlink()


def check(model, calls, dynamic_shapes, target, folder):
    getattr(model, "__self__", model).eval()
    for found, call in zip(results(model, calls, dynamic_shapes, target, folder), calls, strict=True):
        with T.no_grad():
            assert_agree(found, trees.leaves(model(*call)), 1e-3)


def lively(model, example):
    """Fresh weights often fade to zeros or grow huge, on which any library would agree or none."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, (nn.Conv2d, nn.Linear)) and isinstance(model, (models.VGG, models.AlexNet)):
            nn.init.kaiming_normal_(layer.weight)
    with T.no_grad():
        model.train()(example)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_var += 0.1
    return model


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [*models.list_models(), "LeNet", "ConvNet"])
def test_a_network_for_pictures(name, target, tmp_path):
    if name in models.list_models():
        side, options = (75, {"aux_logits": False, "init_weights": False}) if name == "inception_v3" else (64, {})
        model, side = models.get_model(name, **options), 32 if "vgg" in name else side
    else:
        model, side = getattr(models, name)(10, 3, (32, 32)), 32
    calls = [(T.randn(batch, 3, side, side),) for batch in (1, 2)]
    check(lively(model, T.randn(4, 3, side, side)), calls, [BATCH], target, tmp_path)


def tokens(*shapes):
    return [T.randint(4, 50, shape) for shape in shapes]


def sentences(model):
    return model, [(each,) for each in tokens((2, 9), (1, 1), (3, 40))], [TEXT]


def masked(model):
    calls = [(each, (each > 0).long().tril(5)) for each in tokens((2, 9), (1, 1), (3, 40))]
    return model, calls, [TEXT, TEXT]


def gpt2_step():
    model = models.GPT2LMHeadModel(GPT2).eval()
    with T.no_grad():
        calls = [
            (*tokens((n, new)), model.step(*tokens((n, past)))[1])
            for n, new, past in ((2, 3, 7), (1, 1, 1), (3, 1, 50))
        ]
    return model.step, calls, [TEXT, trees.mapped(lambda _: {0: "batch", 2: "past"}, calls[0][1])]


def seq2seq_step():
    model = models.Seq2Seq(50, 50).eval()
    with T.no_grad():
        calls = [(*tokens((n, 1)), *model.encode(*tokens((n, length)))) for n, length in ((2, 9), (1, 1), (5, 30))]
    return model.step, calls, [BATCH, BATCH, TEXT, {0: "batch", calls[0][3].shape.index(9): "length"}]


def tree_cell(binary):
    shapes = ((4, 2), (1, 2)) if binary else ((4, 3), (1, 1), (9, 5))
    calls = [(T.randn(n, 8), T.randn(n, children, 12), T.randn(n, children, 12)) for n, children in shapes]
    axes = BATCH if binary else {0: "batch", 1: "children"}
    return models.TreeLSTM(8, 12, binary=binary), calls, [BATCH, axes, axes]


OTHERS = {
    "LSTMClassifier": lambda: sentences(models.LSTMClassifier(50, 3)),
    "GRUClassifier": lambda: sentences(models.GRUClassifier(50, 3)),
    "CNNClassifier": lambda: sentences(models.CNNClassifier(50, 3)),
    "BiLSTMCRF": lambda: sentences(models.BiLSTMCRF(50, 4)),
    "RecurrentLanguageModel": lambda: sentences(models.RecurrentLanguageModel(50)),
    "BertModel": lambda: masked(models.BertModel(BERT)),
    "BertForSequenceClassification": lambda: masked(models.BertForSequenceClassification(BERT)),
    "BertForTokenClassification": lambda: masked(models.BertForTokenClassification(BERT)),
    "BertForMaskedLM": lambda: masked(models.BertForMaskedLM(BERT)),
    "GPT2Model": lambda: masked(models.GPT2Model(GPT2)),
    "GPT2LMHeadModel": lambda: sentences(models.GPT2LMHeadModel(GPT2)),
    "GPT2LMHeadModel.step": gpt2_step,
    "Seq2Seq": lambda: (
        models.Seq2Seq(50, 50),
        [tuple(tokens((n, a), (n, b))) for n, a, b in ((2, 9, 5), (1, 1, 1), (3, 4, 20))],
        [TEXT, {0: "batch", 1: "written"}],
    ),
    "Seq2Seq.step": seq2seq_step,
    "TreeLSTM": lambda: tree_cell(False),
    "TreeLSTM binary": lambda: tree_cell(True),
    "StyleNetwork": lambda: (
        models.StyleNetwork((8, 16, 16), 2),
        [(T.rand(n, 3, height, width),) for n, height, width in ((1, 32, 40), (2, 21, 18))],
        [{0: "batch", 2: "height", 3: "width"}],
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", OTHERS)
def test_another_network(name, target, tmp_path):
    check(*OTHERS[name](), target, tmp_path)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}")
def test_an_outside_model(case, target, tmp_path):
    model = T.load_model(*(case / name for name in json.loads((case / "case.json").read_text())["load"]))
    stored = np.load(case / "io.npz")
    check(
        model, [tuple(T.tensor(stored[key]) for key in sorted(stored) if key.startswith("in"))], None, target, tmp_path
    )
