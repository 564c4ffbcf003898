"""What the jobs return: the command line's JSON object, whose keys are attributes too, and its text."""

from typing import Any


class Record(dict[str, Any]):
    """A JSON object. `record.key` is `record["key"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no {name!r}, but {', '.join(self)}") from None


class Report(Record):
    """The result of a job. It prints as the command does, and is true if the command's exit status would be 0.

    Attributes:
        text: What the command prints.
        status: Its exit status: 0, 1 if a check failed, or 2 if a part of the work was refused.
    """

    text: str
    status: int

    def __bool__(self) -> bool:
        return self.status == 0

    def __str__(self) -> str:
        return self.text.rstrip()

    __repr__ = __str__


class Comparison(Report):
    """The result of `compare`. Each of `nodes` has a `name` and a `verdict`."""

    passed: bool
    nodes: list[Record]
    outputs: list[Record]


class Narrowing(Report):
    """The result of `narrow`. Each of `kept` has a `name`, a `module` and a `reason`.

    Attributes:
        model: The narrow model's bytes, or `None` if none meets the tolerance.
    """

    model: bytes | None
    passed: bool
    kept: list[Record]
    narrow_multiply_adds: float
    narrow_weights: float


class Profile(Report):
    """The result of `profile`."""

    fits: bool
    target: Record
    cycles: Record
    memory: Record
    steps: list[Record]


class Training(Report):
    """The result of `train`.

    Attributes:
        model: The trained model's bytes, or `None` if training diverged.
    """

    model: bytes | None
    trained: list[str]
    kept: list[Record]
    updates: int
    mean_loss_per_epoch: list[float]
    divergence: Record | None


class Survey(Report):
    """The result of `check_runtime`. Each of `findings` has `severity`, `operators`, `id`, `summary` and `folder`."""

    passed: bool
    runtime: str
    seed: int
    findings: list[Record]
    known: list[Record]
    total: Record
    operators: Record
