"""At its defaults, `check` passes every right kernel and catches every wrong one.

TILEWRIGHT_SEEDS sets how many seeds are tried. The families in $TILEWRIGHT_DATA/kernels join ours if that is set.
"""

import importlib
import os
import sys
from pathlib import Path

import pytest
import tilewright

torch = pytest.importorskip("torch")
import families

pytestmark = pytest.mark.filterwarnings("error::tilewright.Notice")


def samples():
    if "TILEWRIGHT_DATA" not in os.environ:
        return []
    sys.path.append(str(Path(os.environ["TILEWRIGHT_DATA"]) / "kernels"))
    return importlib.import_module("samples").FAMILIES


def pairs(kernels_of):
    found = [pytest.param(None, None, None, 0, id="samples", marks=pytest.mark.skip("needs TILEWRIGHT_DATA"))]
    found = [] if samples() else found
    for source, listed, seeds in (("ours", families.FAMILIES, 1), ("samples", samples(), 10)):
        for family in listed:
            for kernel, dtypes in kernels_of(family).items():
                for dtype in dtypes:
                    name = f"{source}-{family.reference.__name__}-{kernel.__name__}-{dtype}"
                    count = int(os.environ.get("TILEWRIGHT_SEEDS", seeds))
                    found.append(pytest.param(family, kernel, dtype, count, id=name))
    return pytest.mark.parametrize(("family", "kernel", "dtype", "seeds"), found)


def check(family, kernel, dtype, seed):
    options = {"dtype": dtype, "gradients": family.gradients, "sizes": family.sizes, "seed": seed}
    accuracy = getattr(family, "shortcuts", {}).get((kernel, dtype))
    return tilewright.check(kernel, family.reference, family.inputs, accuracy=accuracy, **options)


@pairs(lambda family: dict.fromkeys(family.right, families.ALL))
def test_a_right_kernel_passes(family, kernel, dtype, seeds):
    for seed in range(seeds):
        assert check(family, kernel, dtype, seed).unchecked < 0.5


@pairs(lambda family: family.wrong)
def test_a_wrong_kernel_is_caught(family, kernel, dtype, seeds):
    for seed in range(seeds):
        with pytest.raises(tilewright.Mismatch, match="differs from the reference"):
            check(family, kernel, dtype, seed)
