"""Run under `coldpress run` and under plain PyTorch: timm's logits and gradients, written to the file given."""

import sys
import zlib
from unittest import mock

import numpy as np
import torch

if torch.__name__ == "torch":  # timm imports torchvision, but its models do not compute with it
    for part in ("", ".ops.misc", ".transforms", ".transforms.functional", ".datasets"):
        sys.modules["torchvision" + part] = mock.MagicMock(FrozenBatchNorm2d=type("Frozen", (), {}))
import timm

results = {}
picture = torch.from_numpy(np.random.default_rng(0).standard_normal((2, 3, 256, 256), dtype=np.float32))
for name in sys.argv[2:]:
    pretrained = "." in name
    model = timm.create_model(name, pretrained=pretrained).eval()
    for key, parameter in () if pretrained else model.named_parameters():
        rng = np.random.default_rng(zlib.crc32(key.encode()))
        spread, middle = (parameter[0].numel() ** -0.5, 0) if parameter.ndim > 1 else (0.1, 0.7 * ("bias" not in key))
        parameter.data.copy_(torch.from_numpy(np.asarray(rng.normal(middle, spread, tuple(parameter.shape)))))
    size = model.pretrained_cfg["input_size"][-1]
    x = picture[:, :, :size, :size]
    logits = model(x)
    torch.nn.functional.cross_entropy(logits, torch.tensor([1, 2])).backward()
    results[f"{name} logits"] = logits.detach().numpy()
    results[f"{name} gradients"] = np.array([p.grad.norm().item() for p in model.parameters() if p.grad is not None])
    model.train()(x).sum().backward()
np.savez(sys.argv[1], **results)
