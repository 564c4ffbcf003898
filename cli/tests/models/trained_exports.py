"""Exports small PyTorch modules that compute their own loss, and trains them in float64.

Usage: trained_exports.py DIR
Needs: torch, onnx and onnxscript

Each folder gets `model.onnx`, `data.npz` and `expected.npz`, which holds every floating initializer after one epoch of
SGD. Those come from a second export, of the trained module, so they do not rest on the marks that tilewright reads.
"""

import copy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH, UPDATES, RATE = 2, 3, 0.1
STEPS, WIDTH, WORDS = 4, 8, 11


class HalfSquares(nn.Module):
    """Literals of rank 0: a factor on the loss, the bounds of a clamp and an exponent."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, 3)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        guess = self.linear(x)
        return 0.5 * functional.mse_loss(guess, y) + (guess.clamp(-0.25, 0.375) ** 2).mean()


class Attention(nn.Module):
    """Masks and tables of every origin, among parameters that the exporter transposes, slices and reshapes."""

    mask: Tensor
    slopes: Tensor
    decay: Tensor
    frequencies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(2 * STEPS, WIDTH)
        self.mix, self.head = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.temperature, self.shift = nn.Parameter(torch.tensor(0.75)), nn.Parameter(torch.randn(WIDTH // 2, 2))
        self.register_buffer("mask", torch.full((STEPS, STEPS), -torch.inf).triu(1))
        self.register_buffer("slopes", torch.randn(STEPS), persistent=False)
        self.register_buffer("decay", torch.randn(2 * STEPS, 2 * STEPS))
        self.register_buffer("frequencies", 100 ** -(torch.arange(0, WIDTH, 2) / WIDTH), persistent=False)
        self.attribute = torch.randn(WIDTH)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        x = self.words(x) + self.places(torch.arange(STEPS)) + self.shift.t().reshape(WIDTH) + self.attribute
        query, key, value = self.mix(x).chunk(3, -1)
        angles = torch.outer(torch.arange(STEPS, dtype=x.dtype), self.frequencies).repeat(1, 2)
        query = query * angles.cos() + query.flip(-1) * angles.sin()
        scores = query @ key.transpose(1, 2) / WIDTH**0.5 * self.temperature
        scores = scores + self.mask + self.slopes + self.decay[:STEPS, :STEPS] + torch.ones(STEPS, STEPS).tril(-1)
        x = scores.softmax(-1) @ value
        x = x + functional.scaled_dot_product_attention(x[:, None], key[:, None], value[:, None], is_causal=True)[:, 0]
        return functional.cross_entropy(self.head(x).flatten(0, 1), y.flatten())


class Tied(nn.Module):
    """One table that embeds and predicts, and two norms that start out equal."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.words.weight
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        scores = self.head(self.second(self.first(self.words(x)).tanh()))
        return functional.cross_entropy(scores.flatten(0, 1), y.flatten())


def export(module: nn.Module, data: tuple[Tensor, Tensor], path: Path, options: dict[str, Any]) -> onnx.ModelProto:
    batch = tuple(samples[:BATCH] for samples in data)
    torch.onnx.export(module.eval(), batch, path, input_names=["x", "y"], output_names=["loss"], **options)
    model = onnx.load(path)
    # A node's metadata has the paths of the machine that exported it.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    return model


def trained(module: nn.Module, data: tuple[Tensor, Tensor]) -> nn.Module:
    module = copy.deepcopy(module).double()
    optimiser = torch.optim.SGD(module.parameters(), lr=RATE)
    for batch in zip(*(samples.split(BATCH) for samples in data), strict=True):
        optimiser.zero_grad()
        module(*(part.double() if part.is_floating_point() else part for part in batch)).backward()
        optimiser.step()
    return module.float()


def write(folder: Path, module: nn.Module, data: tuple[Tensor, Tensor], **options: Any) -> None:
    folder.mkdir(parents=True)
    path, options = folder / "model.onnx", {"external_data": False, "verbose": False, **options}
    after = export(trained(module, data), data, path, options).graph.initializer
    onnx.save(export(module, data, path, options), path)
    np.savez(folder / "data.npz", x=data[0].numpy(), y=data[1].numpy())
    floats = (tensor for tensor in after if tensor.data_type == onnx.TensorProto.FLOAT)
    expected: dict[str, Any] = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in floats}
    np.savez(folder / "expected.npz", **expected)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    samples = BATCH * UPDATES
    points = torch.randn(samples, WIDTH), torch.randn(samples, 3)
    tokens = torch.randint(WORDS, (samples, STEPS)), torch.randint(WORDS, (samples, STEPS))
    write(folder / "literals", HalfSquares(), points)
    write(folder / "literals-torchscript", HalfSquares(), points, dynamo=False)
    write(folder / "attention", Attention(), tokens)
    write(folder / "tied", Tied(), tokens)
    write(folder / "tied-unoptimised", Tied(), tokens, optimize=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
