"""Writes model.so and model.h, which the examples run, and prints what they should print. See docs/bindings.md."""

import coldpress as torch
from coldpress import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3), nn.Softmax(1))
flowers = torch.tensor([[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]])
torch.export(model, flowers, "model.so", dynamic_shapes=({0: "batch"},))

for row in model(flowers).tolist():
    print(*(f"{chance:.6f}" for chance in row))
