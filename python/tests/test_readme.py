import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_readmes_example_passes_and_fails_once_its_kernel_is_wrong():
    pytest.importorskip("torch")
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    [example] = [block for block in re.findall(r"```python\n(.*?)```", readme, re.DOTALL) if "def test_" in block]
    assert example.count("eps=1e-5") == 1
    Path("test_right.py").write_text(example)
    Path("test_wrong.py").write_text(example.replace("eps=1e-5", "eps=1e-6"))
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True, check=False)
    assert "1 failed, 1 passed" in done.stdout and "FAILED test_wrong.py" in done.stdout, done.stdout
    assert "Mismatch" in done.stdout
