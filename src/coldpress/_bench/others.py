"""Workloads of other kinds, widths and batch sizes than the standard ones, so that no kernel is tuned to those."""

from __future__ import annotations

from typing import Any

from .standard import floats, labels, recurrent, resnet, transformer


def _unit(T: Any, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, act: Any = None) -> Any:
    conv = T.nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return T.nn.Sequential(conv, T.nn.BatchNorm2d(outputs), (act or T.nn.ReLU)())


def _module(T: Any, forward: Any, **children: Any) -> Any:
    module = type("Block", (T.nn.Module,), {"forward": forward})()
    for name, child in children.items():
        module.add_module(name, child)
    return module


def _head(T: Any, inputs: int, classes: int) -> list[Any]:
    return [T.nn.AdaptiveAvgPool2d(1), T.nn.Flatten(), T.nn.Linear(inputs, classes)]


def _inverted_residuals(T: Any, stages: Any, act: Any, excites: bool, classes: int) -> Any:
    nn, inputs = T.nn, 32
    layers = [_unit(T, 3, 32, 3, 2, act=act)]

    def forward(block: Any, x: Any) -> Any:
        y = block.widen(x)
        y = block.narrow(y * block.gate(y.mean((2, 3), keepdim=True)) if excites else y)
        return x + y if x.shape == y.shape else y

    for outputs, kernel, stride in stages:
        mid = 6 * inputs
        widen = nn.Sequential(_unit(T, inputs, mid, 1, act=act), _unit(T, mid, mid, kernel, stride, mid, act))
        gate = [nn.Conv2d(mid, inputs // 4, 1), act(), nn.Conv2d(inputs // 4, mid, 1), nn.Sigmoid()] if excites else []
        narrow = _unit(T, mid, outputs, 1, act=nn.Identity)
        layers.append(_module(T, forward, widen=widen, gate=nn.Sequential(*gate), narrow=narrow))
        inputs = outputs
    return nn.Sequential(*layers, *_head(T, inputs, classes))


def _sgd(T: Any, model: Any, inputs: Any, targets: Any) -> tuple[Any, ...]:
    return model, T.optim.SGD(model.parameters(), 0.001, momentum=0.9), inputs, targets


def _adam(T: Any, model: Any, inputs: Any, targets: Any) -> tuple[Any, ...]:
    return model, T.optim.AdamW(model.parameters(), 3e-4), inputs, targets


def train_narrow_vgg(T: Any) -> tuple[Any, ...]:
    layers, inputs = [], 3
    for outputs in (24, 52, 100):
        layers += [_unit(T, inputs, outputs, 3), _unit(T, outputs, outputs, 3), T.nn.MaxPool2d(2)]
        inputs = outputs
    return _sgd(T, T.nn.Sequential(*layers, *_head(T, 100, 7)), floats(T, 27, 3, 42, 42), labels(T, 7, 27))


def train_mobilenet_v2(T: Any) -> tuple[Any, ...]:
    stages = ((16, 3, 1), (24, 3, 2), (24, 3, 1), (32, 3, 2), (32, 3, 1), (64, 3, 2), (64, 3, 1), (96, 3, 1))
    return _sgd(T, _inverted_residuals(T, stages, T.nn.ReLU6, False, 10), floats(T, 12, 3, 96, 96), labels(T, 10, 12))


def train_unet(T: Any) -> tuple[Any, ...]:
    nn = T.nn

    def level(inputs: int, width: int, depth: int) -> Any:
        down = nn.Sequential(_unit(T, inputs, width, 3), _unit(T, width, width, 3))
        if not depth:
            return down
        inner = nn.Sequential(
            nn.MaxPool2d(2), level(width, 2 * width, depth - 1), nn.ConvTranspose2d(2 * width, width, 2, 2)
        )
        return _module(
            T,
            lambda m, x: m.up(T.cat([y := m.down(x), m.inner(y)], 1)),
            down=down,
            inner=inner,
            up=_unit(T, 2 * width, width, 3),
        )

    model = _module(
        T, lambda m, x: m.head(m.body(x)).permute(0, 2, 3, 1), body=level(3, 32, 2), head=nn.Conv2d(32, 5, 1)
    )
    return _sgd(T, model, floats(T, 3, 3, 72, 88), labels(T, 5, 3, 72, 88))


def train_wide_mlp(T: Any) -> tuple[Any, ...]:
    nn = T.nn
    layers = [part for size in (333, 1000, 1000) for part in (nn.Linear(size, 1000), nn.LayerNorm(1000), nn.GELU())]
    return _adam(T, nn.Sequential(*layers, nn.Linear(1000, 41)), floats(T, 77, 333), labels(T, 41, 77))


def train_gru(T: Any) -> tuple[Any, ...]:
    return _adam(T, recurrent(T, "GRU", 777, 200, 3), labels(T, 777, 19, 50, seed=2), labels(T, 777, 19, 50))


def train_long_transformer(T: Any) -> tuple[Any, ...]:
    model = transformer(T, 1001, 401, 192, 6, 2, causal=True, outputs=1001)
    return _adam(T, model, labels(T, 1001, 3, 401, seed=2), labels(T, 1001, 3, 401))


def train_text_cnn(T: Any) -> tuple[Any, ...]:
    nn = T.nn
    model = _module(
        T,
        lambda m, ids: m.head(T.cat([conv(m.tokens(ids).mT).relu().amax(2) for conv in m.convs], 1)),
        tokens=nn.Embedding(5000, 128),
        convs=nn.ModuleList(nn.Conv1d(128, 100, taps) for taps in (3, 4, 5)),
        head=nn.Linear(300, 4),
    )
    return _adam(T, model, labels(T, 5000, 50, 61, seed=2), labels(T, 4, 50))


def infer_resnet34_batch(T: Any) -> tuple[Any, ...]:
    return resnet(T, (3, 4, 6, 3), width=48), floats(T, 3, 3, 150, 190)


def infer_efficientnet(T: Any) -> tuple[Any, ...]:
    stages = [(16, 3, 1), (24, 3, 2), (24, 3, 1), (40, 5, 2), (40, 5, 1), (80, 3, 2), (80, 3, 1), (112, 5, 1)]
    stages += [(112, 5, 1), (192, 5, 2), (192, 5, 1), (320, 3, 1)]
    return _inverted_residuals(T, stages, T.nn.SiLU, True, 1000), floats(T, 1, 3, 224, 224)


def infer_inception(T: Any) -> tuple[Any, ...]:
    nn = T.nn

    def block(inputs: int, width: int) -> Any:
        paths = [_unit(T, inputs, width, 1), nn.Sequential(nn.MaxPool2d(3, 1, 1), _unit(T, inputs, width, 1))]
        paths += [
            nn.Sequential(_unit(T, inputs, 3 * width // 4, 1), _unit(T, 3 * width // 4, width, n)) for n in (3, 5)
        ]
        return _module(T, lambda m, x: T.cat([path(x) for path in m.paths], 1), paths=nn.ModuleList(paths))

    stem = [_unit(T, 3, 64, 7, 2), nn.MaxPool2d(3, 2), _unit(T, 64, 192, 3), nn.MaxPool2d(3, 2)]
    body = [block(192, 64), block(256, 96), nn.MaxPool2d(3, 2), block(384, 128), block(512, 160)]
    return nn.Sequential(*stem, *body, *_head(T, 640, 1000)), floats(T, 1, 3, 227, 227)


def infer_convnext(T: Any) -> tuple[Any, ...]:
    nn, layers, inputs = T.nn, [], 3

    def forward(block: Any, x: Any) -> Any:
        return x + block.mlp(block.mix(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    for width, depth, stride in ((48, 2, 4), (96, 2, 2), (192, 4, 2), (384, 2, 2)):
        layers.append(nn.Conv2d(inputs, width, stride, stride))
        for _ in range(depth):
            mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )
            layers.append(_module(T, forward, mix=nn.Conv2d(width, width, 7, padding=3, groups=width), mlp=mlp))
        inputs = width
    return nn.Sequential(*layers, *_head(T, 384, 1000)), floats(T, 1, 3, 224, 224)


def infer_resnext(T: Any) -> tuple[Any, ...]:
    layers, inputs = [_unit(T, 3, 64, 7, 2), T.nn.MaxPool2d(3, 2, 1)], 64
    for width, stride in ((128, 1), (256, 2), (512, 2), (1024, 2)):
        layers += [_unit(T, inputs, width, 1), _unit(T, width, width, 3, stride, 32), _unit(T, width, 2 * width, 1)]
        inputs = 2 * width
    return T.nn.Sequential(*layers, *_head(T, inputs, 1000)), floats(T, 1, 3, 224, 224)


def infer_small_transformer(T: Any) -> tuple[Any, ...]:
    return transformer(T, 5000, 77, 384, 12, 6, causal=False, outputs=3), labels(T, 5000, 2, 77)


def infer_lstm(T: Any) -> tuple[Any, ...]:
    return recurrent(T, "LSTM", 3000, 300, 2), labels(T, 3000, 1, 90)
