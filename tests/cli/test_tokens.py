"""The tokens file, as people write it."""

import pytest

from async_tools.cli.errors import CommandError
from async_tools.cli.web.tokens import read_tokens

A, B = "a" * 20, "B/+" * 6 + "=="


@pytest.mark.parametrize(
    "text",
    [
        f"ada={A}\nBob={B}",
        f"ada=\"{A}\"\nBob='{B}'\n",
        f'export ada="{A}"\nexport\tBob={B}\n',
        f"# who, and how\n\nada={A} # ada's, \"new\"\n  Bob = '{B}'#\n",
        f'\ufeffada="{A}"\r\nBob={B}\r\n',
        f"ada={A}\r'Bob'={B}\r",
        f'ada="{A}", Bob\u00a0=\u3000{B},',
    ],
)
def test_any_env_file_is_read(tmp_path, text):
    (tmp_path / "tokens").write_bytes(text.encode())
    tokens = read_tokens(tmp_path / "tokens", str)
    assert [tokens.user(f"Bearer {token}") for token in (A, B, f'"{A}"')] == ["ada", "Bob", None]


@pytest.mark.parametrize(
    "entry", [f'bob="{B}', f"bob='{B}\"", 'bob=""', f"={B}", f"b\x1bb={B}", f"b\udcffb={B}"]
)
def test_a_bad_entry_is_counted_and_not_quoted(tmp_path, entry):
    (tmp_path / "tokens").write_bytes(f"ada={A}\n{entry}".encode(errors="surrogateescape"))
    with pytest.raises(CommandError, match="entry 2 is not USER=TOKEN") as raised:
        read_tokens(tmp_path / "tokens", str)
    assert B not in str(raised.value)
