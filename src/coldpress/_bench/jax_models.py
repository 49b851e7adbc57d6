"""The standard training workloads in JAX's own idiom (channels last, scan, donated buffers)."""

from __future__ import annotations

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

rng = np.random.default_rng(0)


def weight(*shape: int) -> Any:
    return jnp.asarray(rng.standard_normal(shape, dtype=np.float32) / np.float32(np.sqrt(3 * np.prod(shape[:-1]))))


def dense(inputs: int, outputs: int) -> Any:
    return weight(inputs, outputs), jnp.zeros(outputs)


def scale_shift(size: int) -> Any:
    return jnp.ones(size), jnp.zeros(size)


def linear(p: Any, x: Any) -> Any:
    return x @ p[0] + p[1]


def conv(w: Any, x: Any, stride: int = 1, padding: str = "SAME") -> Any:
    return jax.lax.conv_general_dilated(x, w, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def normalize(p: Any, x: Any, axes: Any) -> Any:
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5) * p[0] + p[1]


def floats(*shape: int) -> Any:
    return jnp.asarray(rng.standard_normal(shape, dtype=np.float32))


def labels(classes: int, *shape: int) -> Any:
    return jnp.asarray(rng.integers(0, classes, shape))


def train_mlp() -> tuple[Any, ...]:
    def model(p: Any, x: Any) -> Any:
        return linear(p[2], jax.nn.relu(linear(p[1], jax.nn.relu(linear(p[0], x)))))

    return (
        model,
        [dense(784, 512), dense(512, 512), dense(512, 10)],
        optax.adam(1e-3),
        floats(128, 784),
        labels(10, 128),
    )


def train_lenet() -> tuple[Any, ...]:
    def model(p: Any, x: Any) -> Any:
        for w, b in p[:2]:
            x = conv(w, x, padding="VALID") + b
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return linear(p[3], jax.nn.relu(linear(p[2], x.reshape(len(x), -1))))

    p = [(weight(5, 5, 1, 20), jnp.zeros(20)), (weight(5, 5, 20, 50), jnp.zeros(50)), dense(800, 500), dense(500, 10)]
    optimizer = optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(0.01, 0.9))
    return model, p, optimizer, floats(64, 28, 28, 1), labels(10, 64)


def train_resnet18() -> tuple[Any, ...]:
    def unit(kernel: int, inputs: int, outputs: int) -> Any:
        return weight(kernel, kernel, inputs, outputs), scale_shift(outputs)

    def conv_bn(p: Any, x: Any, stride: int = 1) -> Any:
        return normalize(p[1], conv(p[0], x, stride), (0, 1, 2))

    def model(p: Any, x: Any) -> Any:
        x = jax.nn.relu(conv_bn(p[0], x))
        for first, second, skip in p[1]:
            stride = 2 if skip else 1
            y = conv_bn(second, jax.nn.relu(conv_bn(first, x, stride)))
            x = jax.nn.relu(y + (conv_bn(skip, x, stride) if skip else x))
        return linear(p[2], x.mean((1, 2)))

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [(unit(3, a, b), unit(3, b, b), unit(1, a, b) if a != b else None) for a, b in itertools.pairwise(widths)]
    return model, [unit(3, 3, 64), blocks, dense(512, 10)], optax.sgd(0.002, 0.9), floats(32, 32, 32, 3), labels(10, 32)


def train_lstm() -> tuple[Any, ...]:
    def layer(p: Any, xs: Any) -> Any:
        def cell(state: Any, gates: Any) -> Any:
            i, f, g, o = jnp.split(gates + state[0] @ p[1], 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return jax.lax.scan(cell, (jnp.zeros((32, 256)),) * 2, linear(p[0], xs))[1]

    def model(p: Any, ids: Any) -> Any:
        return linear(p[3], layer(p[2], layer(p[1], p[0][ids])))

    p = [weight(2000, 256), *[(dense(256, 1024), weight(256, 1024)) for _ in range(2)], dense(256, 2000)]
    return model, p, optax.adam(1e-3), labels(2000, 35, 32), labels(2000, 35, 32)


def train_gpt() -> tuple[Any, ...]:
    def model(p: Any, ids: Any) -> Any:
        x = p[0][ids] + p[1]
        for norm1, qkv, out, norm2, up, down in p[2]:
            q, k, v = (t.reshape(8, 128, 4, 64) for t in jnp.split(linear(qkv, normalize(norm1, x, -1)), 3, -1))
            x = x + linear(out, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
            x = x + linear(down, jax.nn.gelu(linear(up, normalize(norm2, x, -1)), approximate=False))
        return linear(p[4], normalize(p[3], x, -1))

    blocks = [
        (scale_shift(256), dense(256, 768), dense(256, 256), scale_shift(256), dense(256, 1024), dense(1024, 256))
        for _ in range(4)
    ]
    p = [weight(256, 256), weight(128, 256), blocks, scale_shift(256), dense(256, 256)]
    return model, p, optax.adamw(3e-4), labels(256, 8, 128), labels(256, 8, 128)


def runner(name: str) -> Any:
    model, params, optimizer, inputs, targets = globals()[name]()

    def step(params: Any, state: Any, inputs: Any, targets: Any) -> Any:
        def loss(params: Any) -> Any:
            return optax.softmax_cross_entropy_with_integer_labels(model(params, inputs), targets).mean()

        value, grads = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    step = jax.jit(step, donate_argnums=(0, 1))
    carried = [params, optimizer.init(params)]

    def run() -> Any:
        *carried[:], value = jax.block_until_ready(step(carried[0], carried[1], inputs, targets))
        return value

    return run
