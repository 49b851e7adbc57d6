"""Workloads that only a GPU runs in good time. They train under `autocast` in bfloat16."""

from typing import Any

from .standard import floats, labels, resnet, transformer


def train_resnet50_bfloat16(T: Any) -> tuple[Any, ...]:
    model = resnet(T, (3, 4, 6, 3), bottleneck=True)
    return model, T.optim.SGD(model.parameters(), 0.002, momentum=0.9), floats(T, 16, 3, 224, 224), labels(T, 1000, 16)


def train_gpt2_bfloat16(T: Any) -> tuple[Any, ...]:
    """GPT-2 small, with its vocabulary rounded up to a multiple of 64, as is usual."""
    model = transformer(T, 50304, 1024, 768, 12, 12, causal=True, outputs=50304)
    inputs, targets = (labels(T, 50304, 1, 1024, seed=seed) for seed in (2, 1))
    return model, T.optim.AdamW(model.parameters(), 3e-4), inputs, targets
