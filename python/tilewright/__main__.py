"""The `tilewright` command, which `python -m tilewright` also runs."""

import os
import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would only take note of Ctrl-C, and act on it once the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("TILEWRIGHT_PYTHON", sys.executable)
    return _native.main(["tilewright", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
