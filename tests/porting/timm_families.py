"""Run under `coldpress run` and under plain PyTorch: timm's logits and gradients, written to the file given."""

import sys
import traceback
import zlib
from unittest import mock

import numpy as np
import torch

if torch.__name__ == "torch":  # timm imports torchvision, but its models do not compute with it
    for part in ("", ".ops.misc", ".transforms", ".transforms.functional", ".datasets"):
        sys.modules["torchvision" + part] = mock.MagicMock(FrozenBatchNorm2d=type("Frozen", (), {}))
import timm
import timm.optim
import timm.utils

PICTURE = torch.from_numpy(np.random.default_rng(0).standard_normal((2, 3, 300, 300), dtype=np.float32))
OPTIMIZERS = [
    "sgd", "adamw", "nadamw", "lamb", "lars", "lion", "adabelief", "adafactor", "adamp", "adan", "madgrad", "rmsproptf",
    "lookahead_adam",
]  # fmt: skip


def filled(model):
    for key, parameter in model.named_parameters():
        rng = np.random.default_rng(zlib.crc32(key.encode()))
        spread, middle = (parameter[0].numel() ** -0.5, 0) if parameter.ndim > 1 else (0.1, 0.7 * ("bias" not in key))
        values = rng.standard_normal(tuple(parameter.shape), np.float32) * spread + middle
        parameter.data.copy_(torch.from_numpy(np.asarray(values)))
    return model


def loss_of(logits):
    return torch.nn.functional.cross_entropy(logits, torch.tensor([1, 2]))


def family(name):
    """A name is a model's, with a tag after a dot if it is pretrained, and an image size after "@"."""
    name, _, size = name.partition("@")
    model = timm.create_model(name, pretrained=True) if "." in name else filled(timm.create_model(name))
    size = int(size or model.pretrained_cfg["input_size"][-1])
    x = PICTURE[:, :, :size, :size]
    logits = model.eval()(x)
    loss_of(logits).backward()
    norms = [p.grad.double().norm().item() for p in model.parameters() if p.grad is not None]
    loss_of(model.train()(x)).backward()
    return {"logits": logits.detach().numpy(), "gradients": np.array(norms)}


def training(_):
    results = {}
    for name in OPTIMIZERS:
        model = filled(timm.create_model("test_resnet", num_classes=3))
        optimizer = timm.optim.create_optimizer_v2(model, name, lr=1e-3, weight_decay=0.01)
        average = timm.utils.ModelEmaV3(model, decay=0.5)
        for _ in range(3):
            optimizer.zero_grad()
            loss_of(model(PICTURE[:, :, :64, :64])).backward()
            optimizer.step()
            average.update(model)
        results[name] = average.module(PICTURE[:, :, :64, :64]).detach().numpy()
    return results


def pictures(_):
    """PyTorch's side has no torchvision, so this checks itself."""
    from PIL import Image

    if torch.__name__ == "torch":
        return {}
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8))
    got = timm.data.create_transform(64, crop_pct=64 / 90, mean=(0.5,) * 3, std=(0.25,) * 3)(image)
    np.testing.assert_allclose(got, (np.array(image)[13:77, 28:92].transpose(2, 0, 1) / 255 - 0.5) * 4, atol=1e-5)
    for policy in (None, "rand-m9-mstd0.5", "augmix-m5"):
        transform = timm.data.create_transform(64, is_training=True, auto_augment=policy, re_prob=1, re_mode="pixel")
        batch = torch.stack([transform(image) for _ in range(4)])
    mixed, targets = timm.data.Mixup(0.8, 1.0, num_classes=5)(batch, torch.arange(4))
    assert mixed.shape == (4, 3, 64, 64) and torch.allclose(targets.sum(1), torch.ones(4))
    return {}


saved, failed = {}, False
for job in sys.argv[2:]:
    try:
        found = {"training": training, "pictures": pictures}.get(job, family)(job)
        saved |= {f"{job} {key}": value for key, value in found.items()}
    except Exception:
        failed = True
        print(job, traceback.format_exc(limit=-3), file=sys.stderr)
np.savez(sys.argv[1], **saved)
sys.exit(failed)
