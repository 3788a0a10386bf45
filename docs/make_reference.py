"""Write reference.md from the docstrings: `python docs/make_reference.py`.

Griffe reads the source and parses the docstrings, and this lays them out as plain Markdown. Each
name has a heading of its own, and so an anchor that changes only if the name does. Signatures leave
out an annotation that names a private alias, which would mean nothing to a reader.
"""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import griffe

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Reference

This page is generated from the docstrings, so `help()` and your editor show the same text. To
change it, edit a docstring and run `python docs/make_reference.py`.

These names and the command's flags are what is stable, though event types, statuses and codes may
grow. Anything with a leading underscore is private, and so are `async_tools.cli`,
`async_tools.shop` and `async_tools_db`."""

# Each module, and what its names are headed with. `journal.` is kept for the journals' methods.
MODULES = {
    "async_tools": "",
    "async_tools.events": "events.",
    "async_tools.wires": "wires.",
    "async_tools.journal": "",
    "async_tools.asgi": "asgi.",
    "async_tools.testing": "testing.",
    "async_tools.temporal": "temporal.",
    "async_tools.otel": "otel.",
    "async_tools.mcp": "mcp.",
}
# These come first in their modules, and the other names follow in the order of `__all__`.
FIRST = """
    read_tool batch_tool write_tool client_tool Context ToolError Abort Executor Runner Result Call
    RunError Limits Event SQLiteJournal PostgresJournal create_app
""".split()  # noqa: SIM905
TITLES = {
    "parameters": "Arguments",
    "attributes": "Attributes",
    "returns": "Returns",
    "yields": "Yields",
    "raises": "Raises",
}
JOURNALS = "async_tools.journal._journal.BaseJournal"
WIDTH = 100


def public_names(module: str) -> dict[str, object]:
    imported = import_module(module)
    names = sorted(imported.__all__, key=lambda name: (*FIRST, name).index(name))
    things = {name: getattr(imported, name) for name in names}
    return {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


KNOWN_TYPES = {"Output", *(name for module in MODULES for name in public_names(module))}


def render() -> str:
    package = griffe.load("async_tools", search_paths=[PAGE.parent.parent])
    contents, blocks = [], []
    for module, prefix in MODULES.items():
        summary = import_module(module).__doc__.partition("\n\n")[0]
        own = [f"## {module}", summary]
        for name, thing in public_names(module).items():
            source = package.modules_collection[f"{thing.__module__}.{thing.__name__}"]
            own += entry(f"### {prefix}{name}", source, thing)
            own += methods(name, source, thing) if source.is_class else ()
        if module == "async_tools.journal":
            source = package.modules_collection[JOURNALS]
            own += ["### Methods of a journal", *sections(source)]
            own += methods("journal", source, import_module(module).SQLiteJournal)
        headings = [block[4:] for block in own if block.startswith("### ")]
        contents.append(f"- {link(module)}: {', '.join(map(link, headings))}")
        blocks += own
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *blocks]) + "\n"


def link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}](#{anchor})"


def methods(owner: str, source: griffe.Class, thing: type) -> Iterator[str]:
    """Only its own, so that an inherited method is shown once."""
    for name, member in source.members.items():
        if member.is_function and not name.startswith("_"):
            yield from entry(f"#### {owner}.{name}", member, getattr(thing, name))


def entry(heading: str, source: griffe.Object, thing: object) -> Iterator[str]:
    yield heading
    # A class with no arguments to describe is one that the library makes.
    if source.is_function or "parameters" in parsed(source):
        yield f"```python\n{signature(source, thing)}\n```"
    yield from sections(source)
    if source.is_class and JOURNALS in [base.path for base in source.resolved_bases]:
        yield "See also the [methods of a journal](#methods-of-a-journal)."


def signature(source: griffe.Object, thing: object) -> str:
    parts, has_star = [], False
    listed = [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]
    for each, following in zip(listed, [*listed[1:], None], strict=False):
        if each.kind == each.KEYWORD_ONLY and not has_star:
            parts.append("*")
        has_star = has_star or each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        hint = annotation(": ", source.parameters[each.name].annotation)
        default = "" if each.default is each.empty else f"{' = ' if hint else '='}{each.default!r}"
        parts.append(f"{stars}{each.name}{hint}{default}")
        if each.kind == each.POSITIONAL_ONLY and getattr(following, "kind", None) != each.kind:
            parts.append("/")
    keyword = "class" if source.is_class else "async def" if "async" in source.labels else "def"
    head = f"{keyword} {source.name}("
    tail = ")" + (annotation(" -> ", source.returns) if source.is_function else "")
    line = head + ", ".join(parts) + tail
    lines = [head, *(f"    {part}," for part in parts), tail]
    return line if len(line) <= WIDTH else "\n".join(lines)


def annotation(before: str, hint: griffe.Expr | str | None) -> str:
    if hint is None or str(hint) == "Any":
        return ""
    for name in () if isinstance(hint, str) else hint.iterate(flat=True):
        is_ours = isinstance(name, griffe.ExprName) and "async_tools." in name.canonical_path
        if is_ours and name.name not in {*KNOWN_TYPES, "Json"}:
            return ""
    return before + re.sub(r"\bJson\b", "dict[str, Any]", str(hint))


def parsed(source: griffe.Object) -> dict[str, object]:
    """A docstring's sections, by kind."""
    found = source.docstring.parse("google", warnings=False)
    by_kind = {section.kind.value: section.value for section in found}
    if len(by_kind) < len(found) or by_kind.keys() - {"text", *TITLES}:
        raise ValueError(f"{source.path} has a section that is repeated, or of an unknown kind")
    return by_kind


def sections(source: griffe.Object) -> Iterator[str]:
    found = parsed(source)
    yield found["text"]
    for kind, title in TITLES.items():
        if kind in ("returns", "yields") and kind in found:
            yield f"**{title}:** {prose_under(title, source)}"
            continue
        lines = [bullet(kind, each) for each in found.get(kind, ())]
        lines += properties(source) if kind == "attributes" else ()
        if lines:
            yield f"**{title}:**\n\n" + "\n".join(lines)


def prose_under(title: str, source: griffe.Object) -> str:
    """Griffe would take the words before a colon for a type."""
    return " ".join(source.docstring.value.split(f"{title}:\n")[1].partition("\n\n")[0].split())


def bullet(kind: str, item: griffe.DocstringElement) -> str:
    name = item.annotation if kind == "raises" else item.name
    hint = annotation(": ", item.annotation) if kind == "attributes" else ""
    return f"- `{name}{hint}` – {indented(item.description)}"


def properties(source: griffe.Object) -> Iterator[str]:
    for name, member in source.members.items():
        if "property" in member.labels and not name.startswith("_"):
            hint = annotation(": ", member.annotation)
            yield f"- `{name}{hint}` – {indented(member.docstring.value)}"


def indented(text: str) -> str:
    return "\n\n  ".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
