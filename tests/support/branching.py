"""Models with branches and loops, for each kind of export."""

import coldpress as T
from coldpress import nn


def collatz(x):
    def step(n, count, trail):
        return T.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1, trail * 0.5 + n

    return T.while_loop(lambda n, *_: n != 1, step, (x[0, 0].abs().mul(9).long() + 1, 0, x))


class Smoothing(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(5, 5)

    def forward(self, x):
        def step(carry, row):
            return (self.mix(carry[1]).tanh() + row, carry[0]), {"y": carry[0] * 2, "sign": row > 0}

        return T.scan(step, (x[0], x[0] * 0), x, reverse=True), T.cond(x.sum() > 0, self.mix, T.relu, x)
