"""The hardware and versions behind a run. No paths and no host names."""

import os
import platform
import re
import sqlite3
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil

PACKAGES = {
    "aiohttp",
    "anyio",
    "async-tools",
    "httptools",
    "httpx2",
    "langchain",
    "openai",
    "openai-agents",
    "pydantic",
    "pydantic-ai-slim",
    "starlette",
    "uvicorn",
    "uvloop",
    "websockets",
}


def describe() -> dict[str, Any]:
    installed = {each.name: each.version for each in distributions() if each.name in PACKAGES}
    return {
        "processor": processor(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {
            "Python": platform.python_version(),
            "SQLite": sqlite3.sqlite_version,
            **dict(sorted(installed.items())),
        },
    }


def processor() -> str:
    # On Linux, platform.processor() gives the architecture at most.
    details = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    model = re.search(r"model name\s*: (.+)", details)
    return model[1] if model else platform.processor()
