from collections.abc import Sequence

__version__: str

def main(words: Sequence[str]) -> int: ...
