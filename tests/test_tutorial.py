"""Follow the tutorial as a reader would, and compare what each step prints with what it shows."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support import ROOT

BLOCKS = re.findall(r"```(python|console)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)


def write_files(folder, blocks):
    """A block begins with the name of the file that it is added to."""
    for source in (text for kind, text in blocks if kind == "python"):
        with (folder / source.split()[1]).open("a") as file:
            file.write(source + "\n\n")


@pytest.mark.slow
@pytest.mark.parametrize("at", [n for n, (kind, _) in enumerate(BLOCKS) if kind == "console"])
def test_a_step_prints_what_it_shows(at, tmp_path):
    write_files(tmp_path, BLOCKS[:at])
    command, _, shown = BLOCKS[at][1].partition("\n")
    _, program, *arguments = shlex.split(command)
    module = [] if program == "python" else ["-m", program]
    ran = subprocess.run(
        [sys.executable, *module, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout.split(), ran.stderr) == (0, shown.split(), "")
