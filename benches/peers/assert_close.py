"""Times `assert_close` against PyTorch's own f64 evaluation of the reference, and `check` on an RMS norm.

Usage: python benches/peers/assert_close.py [--cpu-time]
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import tilewright
import torch
from torch import Tensor

# On a busy machine, set OMP_NUM_THREADS=1 and RAYON_NUM_THREADS=1 and count the process's own time.
CLOCK = time.process_time if "--cpu-time" in sys.argv else time.perf_counter


def seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = CLOCK()
        work()
        return CLOCK() - start

    return min(once() for _ in range(3))


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def rms_norm(x: Tensor, w: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * w


def compare(name: str, reference: Callable[..., Tensor], shapes: list[tuple[int, int]], dtype: torch.dtype) -> None:
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    actual = reference(*(x.float() for x in inputs)).to(dtype)
    peer = seconds(partial(reference, *(x.double() for x in inputs)))
    ours = seconds(partial(tilewright.assert_close, actual, reference, *inputs))
    print(f"{name:22} {dtype!s:15} {ours:6.3f} s, against {peer:.3f} s in f64: {ours / peer:.1f} times")


def main() -> None:
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.bfloat16):
        compare("product, 1024 cubed", torch.matmul, [(1024, 1024)] * 2, dtype)
        compare("softmax, 64 x 400,000", softmax, [(64, 400_000)], dtype)
    check = partial(tilewright.check, rms_norm, rms_norm, {"x": "rows width", "w": "width"}, gradients=True)
    print(f"100 cases of an RMS norm with gradients: {seconds(check):.2f} s")


if __name__ == "__main__":
    main()
