# Written by python/write_keywords.py.

from collections.abc import Iterable, Mapping
from datetime import timedelta
from os import PathLike
from typing import Literal, TypedDict

class DeviceOptions(TypedDict, total=False):
    target: Literal["mk1", "mk2", "bow"] | None
    tiles: int | None
    chips: int | None
    pipeline: bool | None
    tile_bytes: int | None
    threads: int | None
    half: bool | None
    precision: Literal["f16", "bf16", "f8e4m3", "f8e5m2"] | None
    keep_f32: Iterable[str] | None
    partials: Literal["f16", "bf16", "f32"] | None
    stochastic_rounding: bool | None
    overflow: Literal["infinity", "saturate", "nan"] | None
    seed: int | None
    no_outline: bool | None
    compile_limit: int | None
    dim: Mapping[str, int] | None

class CompareOptions(DeviceOptions, total=False):
    input: Mapping[str, str | PathLike[str]] | None
    tolerance: float | None
    all: bool | None
    html: str | PathLike[str] | None
    reports: str | PathLike[str] | None

class ConformOptions(DeviceOptions, total=False):
    rtol: float | None
    atol: float | None

class NarrowOptions(DeviceOptions, total=False):
    input: Mapping[str, str | PathLike[str]] | None
    tolerance: float | None
    headroom: float | None

class OutlineOptions(DeviceOptions, total=False):
    threshold: float | None
    algorithm: Literal["fast", "exhaustive"] | None
    keep_together: Iterable[range] | None
    break_cost: float | None
    input: Mapping[str, str | PathLike[str]] | None

class ProfileOptions(DeviceOptions, total=False):
    batches: int | None
    html: str | PathLike[str] | None
    trace: str | PathLike[str] | None
    input: Mapping[str, str | PathLike[str]] | None

class ReplayOptions(TypedDict, total=False):
    onnx: str | PathLike[str] | None
    patience: int | None

class RunOptions(DeviceOptions, total=False):
    input: Mapping[str, str | PathLike[str]] | None
    outputs: str | PathLike[str] | None
    only: Iterable[str] | None
    in_batches: bool | None
    batch_size: int | None
    repeat: int | None

class RuntimeOptions(TypedDict, total=False):
    time: str | float | timedelta | None
    cases: int | None
    seed: int | None
    reports: str | PathLike[str] | None
    operators: Iterable[str] | None
    skip: Iterable[str] | None
    types: Iterable[str] | None
    data: Iterable[str] | None
    no_models: bool | None
    known: Iterable[str] | None
    known_in: str | PathLike[str] | None
    shrink: int | None
    patience: int | None

class TrainOptions(DeviceOptions, total=False):
    input: Mapping[str, str | PathLike[str]] | None
    optimizer: Literal["sgd", "adam", "adamw"] | None
    learning_rate: float | None
    momentum: float | None
    weight_decay: float | None
    loss_scale: float | Literal["auto"] | None
    clip_norm: float | None
    accumulate: int | None
    shuffle: bool | None
    schedule: Literal["constant", "linear", "cosine"] | None
    warmup: int | None
    validate: str | PathLike[str] | None
    checkpoint: str | PathLike[str] | None
    checkpoint_every: int | None
    resume: bool | None
    recompute: bool | None
    epochs: int | None
    replicas: int | None
    batch_size: int | None
    freeze: Iterable[str] | None
    train: Iterable[str] | None
    html: str | PathLike[str] | None
    trace: str | PathLike[str] | None

class VerifyOptions(TypedDict, total=False):
    cases: int | None
    time: str | float | timedelta | None
    seed: int | None
    reports: str | PathLike[str] | None
    threads: int | None
    patience: int | None
    outputs: bool | None
