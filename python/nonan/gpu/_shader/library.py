"""The filled-in templates, from which a shader takes only the definitions that it uses."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from string import Template

from nonan.gpu._shader import features, parameters

_COMMENT = re.compile(r"^ *//.*\n", re.MULTILINE)
_DEFINITION_START = re.compile(r"^(?=(?:fn|struct|const|alias) )", re.MULTILINE)
_WORD = re.compile(r"\w+")
#: A loop that states its bound. Any other may run once for every `_WORDS_A_TURN` of its shader.
_MOST_TURNS = re.compile(r"for \(var i = 0u; i < (\d+)u")
_WORDS_A_TURN = 30


@cache
def definitions() -> dict[str, str]:
    """The text of each top-level definition, by name, for a device with no features."""
    return _filled(parameters.instances())


@cache
def replacements(feature: str) -> dict[str, str]:
    """The definitions that a feature replaces or adds. None has a loop."""
    return _filled([features.instance(feature)])


def link(source: str, available: features.Features) -> str:
    """`source`, followed by every definition that it needs."""
    known = dict(definitions())
    for feature in available:
        known |= replacements(feature)
    needed: dict[str, str] = {}
    pending = _mentions(source, known)
    while pending:
        name = pending.pop()
        if name not in needed:
            needed[name] = known[name]
            pending += _mentions(needed[name], known)
    directives = ["enable wgpu_f64;"] if "to_hardware_float64" in needed else []
    return "\n".join([*directives, source, *needed.values()])


def inlined_size(source: str) -> int:
    """The words in `source` once every call is inlined, and some for each turn of a long loop.

    It measures the work to compile it, and bounds the turns that it takes.
    """
    own = len(_WORD.findall(source)) + _WORDS_A_TURN * sum(map(int, _MOST_TURNS.findall(source)))
    return own + sum(map(_inlined_function_size, _mentions(source, definitions())))


@cache
def _inlined_function_size(name: str) -> int:
    text = definitions()[name]
    return inlined_size(text.partition("{")[2]) if text.startswith("fn ") else 0


def _mentions(source: str, known: Mapping[str, str]) -> list[str]:
    return [word for word in _WORD.findall(source) if word in known]


def _filled(instances: Iterable[tuple[list[str], parameters.Values]]) -> dict[str, str]:
    texts = (_template(name).substitute(values) for names, values in instances for name in names)
    pieces = (piece.strip() for text in texts for piece in _DEFINITION_START.split(text)[1:])
    return {_WORD.findall(piece)[1]: piece for piece in pieces}


@cache
def _template(name: str) -> Template:
    text = (files(__package__) / "wgsl" / f"{name}.wgsl").read_text(encoding="utf-8")
    return Template(_COMMENT.sub("", text))
