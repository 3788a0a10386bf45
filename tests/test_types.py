"""`mypy --strict` and `pyright` accept users' programs, and see the library's real types."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.test_tutorial import BLOCKS, write_files

CHECKERS = {"mypy": ["--strict"], "pyright": ["--warnings", "--pythonpath", sys.executable]}


@pytest.mark.slow
@pytest.mark.timeout(300)  # With no cache, mypy reads the whole SDK.
@pytest.mark.parametrize("checker", CHECKERS)
def test_a_checker_accepts_the_tutorial_and_sees_real_types(checker, tmp_path):
    pytest.importorskip(checker, reason="needs the `lint` extra")
    write_files(tmp_path, BLOCKS)
    files = [*sorted(tmp_path.glob("*.py")), shutil.copy(ROOT / "tests/typed_usage.py", tmp_path)]
    command = [sys.executable, "-m", checker, *CHECKERS[checker], *files]
    # Without this, pyright's launcher asks the network whether there is a newer version.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    if checker == "pyright":  # It looks for a program's own modules only on the path.
        environment["PYTHONPATH"] = str(tmp_path)
    ran = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
