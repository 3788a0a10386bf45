"""`mypy --strict` and `pyright` accept users' programs, and see the library's real types."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

PROGRAMS = {"usage": (ROOT / "tests/typed_usage.py").read_text("utf-8")}
CHECKERS = {"mypy": ["--strict"], "pyright": ["--warnings", "--pythonpath", sys.executable]}


@pytest.mark.slow
@pytest.mark.timeout(300)  # With no cache, mypy reads the whole SDK.
@pytest.mark.parametrize("checker", CHECKERS)
def test_a_checker_accepts_the_programs(checker, tmp_path):
    pytest.importorskip(checker, reason="needs the `lint` extra")
    files = [tmp_path / f"{name}.py" for name in PROGRAMS]
    for file, source in zip(files, PROGRAMS.values(), strict=True):
        file.write_text(source, "utf-8")
    command = [sys.executable, "-m", checker, *CHECKERS[checker], *files]
    # Without this, pyright's launcher asks the network whether there is a newer version.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    ran = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
