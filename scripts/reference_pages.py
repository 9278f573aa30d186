"""Makes a page of Markdown for each public name, from its docstring in NumPy's style.

`nonan.torch` and `nonan.jax` are read as source, so that the site needs neither framework.
"""

import ast
import dataclasses
import functools
import inspect
import logging
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nonan
import numpy as np
from nonan._frameworks.call import NAMESAKES, namesake_signature

FRAMEWORKS = {"nonan.torch": "PyTorch", "nonan.jax": "JAX"}
MODULES = "nonan", *FRAMEWORKS, "nonan.gpu", "nonan.oracle", "nonan.testing"
#: In strict mode MkDocs fails after any warning of its own loggers.
_log = logging.getLogger("mkdocs.hooks.reference")


class Entry(NamedTuple):
    module: str
    name: str
    signature: str
    doc: str
    members: tuple["Entry", ...] = ()
    #: Whether it is another form of the function of that name in `nonan`.
    is_namesake: bool = False

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"


def _bare(signature: inspect.Signature) -> str:
    kept = [it for it in signature.parameters.values() if it.name != "self"]
    return str(inspect.Signature([it.replace(annotation=it.empty) for it in kept]))


def _entry(module: str, name: str, value: Any) -> Entry:
    doc = inspect.getdoc(value) or ""
    if isinstance(value, np.ufunc):
        # NumPy puts a signature first, in which the operands are x1 and x2.
        doc = inspect.cleandoc(re.sub(r"\A\w+\(.*\n\n", "", doc))
        names = ", ".join(re.findall(r"^(\w[\w, ]*) : ", doc, re.M)).split(", ")[: value.nin]
        return Entry(module, name, f"({', '.join(names)}, /, out=None, **ufunc_keywords)", doc)
    if isinstance(value, type):
        signature = _bare(inspect.signature(value)) if dataclasses.is_dataclass(value) else ""
        members = [
            _entry(module, f"{name}.{it}", member)
            for it, member in inspect.getmembers(value)
            if not it.startswith("_") and (inspect.isfunction(member) or type(member) is property)
        ]
        return Entry(module, name, signature, doc, tuple(members))
    signature = _bare(inspect.signature(value)) if callable(value) else ""
    members = (
        [_entry(module, "fuse(...).explain", value(abs).explain)] if value is nonan.fuse else []
    )
    return Entry(module, name, signature, doc, tuple(members), module == "nonan.oracle")


def _source(module: str) -> ast.Module:
    folder = Path(nonan.__file__).parent.joinpath(*module.split(".")[1:])
    return ast.parse((folder / "__init__.py").read_text("utf-8"))


def _of_framework(module: str) -> Iterator[Entry]:
    for node in _source(module).body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            for argument in (it for it in ast.walk(node.args) if isinstance(it, ast.arg)):
                argument.annotation = None
            doc = ast.get_docstring(node) or ""
            yield Entry(module, node.name, f"({ast.unparse(node.args)})", doc)
    for name in NAMESAKES:
        plain = getattr(nonan, name)
        summary = _entry("nonan", name, plain).doc.partition("\n\n")[0]
        doc = f"{summary}\n\nIt takes and returns {FRAMEWORKS[module]}'s arrays, with gradients."
        yield Entry(module, name, _bare(namesake_signature(plain)), doc, is_namesake=True)


@functools.cache
def entries(module: str) -> list[Entry]:
    if module in FRAMEWORKS:
        found = list(_of_framework(module))
    else:
        loaded = functools.reduce(getattr, module.split(".")[1:], nonan)
        found = [_entry(module, name, getattr(loaded, name)) for name in loaded.__all__]
    return sorted(found, key=lambda it: it.name.lower())


def _target(name: str, module: str) -> str | None:
    """The page of a name, as a docstring in `module` would mean it."""
    known = {*MODULES, *(it.path for each in MODULES for it in entries(each))}
    return next((f"{it}.md" for it in (f"{module}.{name}", name) if it in known), None)


def _prose(text: str, module: str) -> str:
    def linked(match: re.Match[str]) -> str:
        target = _target(match[1], module)
        return f"[{match[0]}]({target})" if target else match[0]

    paragraphs = [
        f"```pycon\n{it}\n```"
        if it.startswith(">>>")
        else re.sub(r"(?<!`)`([\w.]+)`(?!`)", linked, it)
        for it in text.strip().split("\n\n")
    ]
    return "\n\n".join(paragraphs)


def _definitions(text: str, module: str) -> str:
    items = []
    for head, body in re.findall(r"^(\S.*)\n?((?: +.*\n?)*)", text, re.M):
        names, _, kind = head.rpartition(" : ") if " : " in head else ("", "", head)
        if head.startswith("*"):
            names, kind = head, ""
        term = " ".join(filter(None, [names and f"`{names}`", kind and f"*{kind}*"]))
        meaning = _prose(" ".join(textwrap.dedent(body).split()), module)
        items.append(f"{term}\n:   {meaning}" if meaning else term)
    return "\n\n".join(items)


def _see_also(text: str, module: str) -> str:
    names = re.findall(r"[\w.]+", text)
    for name in (it for it in names if not _target(it, module)):
        _log.warning("a docstring in %s refers to %s, which is not public", module, name)
    return _prose(", ".join(f"`{it}`" for it in names), module)


_SECTIONS: dict[str, Callable[[str, str], str]] = {
    "Parameters": _definitions,
    "Returns": _definitions,
    "Raises": _definitions,
    "See Also": _see_also,
    "Notes": _prose,
    "Examples": _prose,
}


def _docstring(doc: str, module: str, level: int) -> Iterator[str]:
    opening, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", doc, flags=re.M)
    yield _prose(opening, module)
    for title, text in zip(rest[::2], rest[1::2], strict=True):
        yield f"{'#' * level} {title}"
        yield _SECTIONS[title](text, module)


def _described(entry: Entry, level: int = 1) -> Iterator[str]:
    if not entry.doc:
        _log.warning("%s has no docstring", entry.path)
    yield f"{'#' * level} `{entry.path if level == 1 else entry.name}`"
    if entry.signature:
        call = textwrap.fill(entry.path + entry.signature, 88, subsequent_indent="    ")
        yield f"```python\n{call}\n```"
    yield from _docstring(entry.doc, entry.module, level + 1)
    if entry.is_namesake:
        yield _prose(f"`nonan.{entry.name}` has the parameters, and an example.", entry.module)
    for member in entry.members:
        yield from _described(member, level + 1)


def _overview(module: str) -> Iterator[str]:
    yield f"# `{module}`"
    yield from _docstring(ast.get_docstring(_source(module)) or "", module, 2)
    rows = ["| name | what it does |", "| --- | --- |"]
    for entry in entries(module):
        summary = _prose(" ".join(entry.doc.partition("\n\n")[0].split()), module)
        rows.append(f"| [`{entry.name}`]({entry.path}.md) | {summary} |")
    yield "## Every name"
    yield "\n".join(rows)


def pages() -> dict[str, str]:
    """By their paths within the site."""
    found = {}
    for module in MODULES:
        found[f"reference/{module}.md"] = "\n\n".join(_overview(module))
        for entry in entries(module):
            # A search for `softmax` should find `nonan.softmax` before its namesakes.
            rank = f"---\nsearch: {{boost: {0.3 if entry.is_namesake else 2}}}\n---"
            found[f"reference/{entry.path}.md"] = "\n\n".join([rank, *_described(entry)])
    return found


def navigation() -> list[dict[str, Any]]:
    """For MkDocs' `nav`."""

    def of(module: str) -> list[dict[str, str]]:
        names = [{it.name: f"reference/{it.path}.md"} for it in entries(module)]
        return [{"Overview": f"reference/{module}.md"}, *names]

    return [{module: of(module)} for module in MODULES]
