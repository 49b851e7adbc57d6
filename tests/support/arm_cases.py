"""A case for each tuned kernel. Run on Arm as a script, with a file to write and the optional features to use."""

import sys

import numpy as np

import coldpress as T
from coldpress import nn
from coldpress._base import target


def _with_gradients(model, *shape):
    x = T.randn(shape, requires_grad=True)
    out = out[0] if isinstance(out := model(x), tuple) else out
    grads = T.autograd.grad(out, [x, *model.parameters()], T.randn(out.shape))
    return T.cat([part.flatten() / part.abs().max() for part in (out, *grads)])


def results(only_dots):
    """With `only_dots`, just the kernels that have optional instructions."""
    T.manual_seed(0)
    x, y = T.randint(0, 256, (2, 36, 7, 7)).float(), T.randint(-2, 3, (19, 22)).bfloat16()
    found = {"int8": T.quantize(nn.Conv2d(36, 20, 3, 2, 1), x)(x), "bfloat16": (y @ y.t()).float()}
    cases = {
        "winograd": (nn.Conv2d(32, 36, 3, padding=1), 4, 32, 16, 16),
        "direct": (nn.Sequential(nn.Conv2d(8, 20, 3, 2, 1), nn.MaxPool2d(2)), 2, 8, 12, 12),
        "depthwise": (nn.Conv2d(12, 12, 3, 2, 1, groups=6), 2, 12, 9, 9),
        "attention": (nn.TransformerEncoderLayer(32, 2, 40, 0.0, "gelu"), 21, 2, 32),
        "recurrence": (nn.LSTM(5, 18), 3, 5, 5),
        "skinny": (nn.Sequential(nn.Linear(70, 30), nn.Softmax(1)), 1, 70),
    }
    found |= {} if only_dots else {name: _with_gradients(*case) for name, case in cases.items()}
    return {name: value.detach().numpy() for name, value in found.items()}


if __name__ == "__main__":
    target.use(target.with_features(target.TARGETS["neon"], sys.argv[2].split(",")))
    print(target.current().name, *target.current().dots)
    np.savez(sys.argv[1], **results(only_dots=bool(sys.argv[2])))
