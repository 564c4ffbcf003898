"""Write a Cast between each pair of narrow formats, and from and to float32, with the results of `ml_dtypes`.

Usage: casts.py OUT_DIR
"""

import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

NARROW = [
    np.dtype(name)
    for name in ("float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
]
SINGLE = np.dtype("float32")


def every_value(dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def landmarks(dtype: np.dtype[Any]) -> NDArray[np.float32]:
    """Each value and each midpoint, the one past the largest value too, with the float32 on either side."""
    values = np.unique(np.abs(every_value(dtype).astype(SINGLE).astype(np.float64)))
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    marks = np.concatenate([values, (values[1:] + values[:-1]) / 2, [np.inf, np.nan]]).astype(SINGLE)
    marks = np.concatenate([np.nextafter(marks, SINGLE.type(0)), marks, np.nextafter(marks, SINGLE.type(np.inf))])
    return np.concatenate([marks, -marks])


def write(folder: Path, x: NDArray[Any], to: np.dtype[Any], saturate: bool) -> None:
    source, target = (helper.np_dtype_to_tensor_dtype(dtype) for dtype in (x.dtype, to))
    graph = helper.make_graph(
        [helper.make_node("Cast", ["x"], ["y"], to=target, saturate=int(saturate))],
        "cast",
        [helper.make_tensor_value_info("x", source, x.shape)],
        [helper.make_tensor_value_info("y", target, x.shape)],
    )
    case = folder / f"{x.dtype}-to-{to}{'-saturating' * saturate}"
    case.mkdir()
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)]), case / "model.onnx")
    onnx.save_tensor(numpy_helper.from_array(x, "x"), case / "x.pb")
    wide, largest = x.astype(SINGLE), float(ml_dtypes.finfo(to).max)
    np.save(case / "y.npy", (np.clip(wide, -largest, largest) if saturate else wide).astype(to).astype(SINGLE))


def main() -> None:
    folder = Path(sys.argv[1])
    for dtype in NARROW:
        write(folder, every_value(dtype), SINGLE, saturate=False)
        for x in [landmarks(dtype), *map(every_value, NARROW)]:
            for saturate in {False, dtype.itemsize == 1}:
                write(folder, x, dtype, saturate)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
