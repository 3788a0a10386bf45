import asyncio
import os
import sys
from subprocess import CompletedProcess

import pytest
import structlog

from async_tools.cli import main
from async_tools.shop.scripted import shop_script
from async_tools.testing import ScriptedModel
from async_tools_db import seed
from tests.ports import unused_port

from . import apps
from .commands import KEY


@pytest.fixture
def shop_path(tmp_path):
    path = tmp_path / "shop.db"
    seed(path)
    return path


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """A folder of its own for the command, and never a real endpoint."""
    for name in ("MODEL_NAME", "FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unused_port()}/v1")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def model(environment, monkeypatch):
    """A scripted model over HTTP. Set `model.reply` to replace the shop's script."""
    model = ScriptedModel(lambda turn: model.reply(turn))
    model.reply = shop_script
    async with model.serve() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        yield model


@pytest.fixture
def cli(environment, capsys):
    """Runs the command in this process, which saves a second of imports."""

    def call_main(arguments):
        try:
            return main(arguments)
        except SystemExit as exit:
            return exit.code

    async def run(*arguments):
        status = await asyncio.to_thread(call_main, list(map(str, arguments)))
        return CompletedProcess(arguments, status, *capsys.readouterr())

    yield run
    structlog.reset_defaults()


@pytest.fixture
def app_files(environment, tmp_path, monkeypatch):
    """`tools.py` and `forms.py`. What the command imports in this process is forgotten after."""
    (tmp_path / "tools.py").write_text(apps.TWO_FUNCTIONS)
    (tmp_path / "forms.py").write_text(apps.EVERY_FORM)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
