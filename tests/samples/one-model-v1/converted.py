"""A model converted by Coldpress. With the other import below, it runs under PyTorch instead."""

from pathlib import Path

import coldpress as torch  # or: import torch
from safetensors.numpy import load_file

nn, F = torch.nn, torch.nn.functional
WEIGHTS = Path(__file__).with_suffix(".safetensors")


class Model(nn.Module):
    """It starts in evaluation mode, with the stored weights."""

    def __init__(self, weights=WEIGHTS):
        super().__init__()
        self.x0 = nn.Module()
        self.x0.weight = nn.Parameter(torch.empty(2, 3))
        self.x0.bias = nn.Parameter(torch.empty(2))
        self.load_state_dict({name: torch.tensor(array) for name, array in load_file(weights).items()})
        self.eval()

    def forward(self, input):
        x0_Gemm = F.linear(input, self.x0.weight, self.x0.bias)
        x1_Relu = x0_Gemm.relu()
        return x1_Relu
