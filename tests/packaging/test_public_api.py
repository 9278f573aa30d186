"""What is public is kept for ever: change or remove no line of `public_api.txt`.

`make pins` runs this file, to add the lines of what is new.
"""

import importlib
import inspect
from pathlib import Path

import nonan
import numpy as np
import pytest

PINS = Path(__file__).with_name("public_api.txt")
MODULES = nonan, nonan.gpu, nonan.oracle, nonan.testing
EXTRAS = "nonan.jax", "nonan.torch"
# What Python adds to classes by itself, which differs between its versions; and what only raises.
IMPLICIT = {"__class_getitem__", "__getattr__", "__getstate__", "__replace__", "__setstate__"}
IMPLICIT |= {"__annotate_func__"}
IMPLICIT |= {"__post_init__"}  # It is how a dataclass checks its fields.


def parameters(function):
    signature = inspect.signature(function)
    bare = [it.replace(annotation=it.empty) for it in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def describe(name, value):
    if isinstance(value, np.ufunc):
        yield f"{name}: ufunc {value.__name__} with {value.nin} in"
    elif isinstance(value, type):
        bases = [base for base in value.__mro__ if not base.__module__.startswith("nonan")]
        yield f"{name}: class of {bases[0].__name__}"
        for member in dir(value):
            if member in IMPLICIT or hasattr(bases[0], member):
                continue
            is_operator = member.startswith("__") and callable(getattr(value, member))
            if is_operator:
                yield f"{name}.{member}"
            elif not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(value, member))
    else:
        yield name + (parameters(value) if callable(value) else "")


def names_in(module):
    for name in module.__all__:
        yield from describe(f"{module.__name__}.{name}", getattr(module, name))


def public_api():
    for module in MODULES:
        yield from names_in(module)
    yield from describe("nonan.fuse(...).explain", nonan.fuse(abs).explain)


def extends(line, pinned):
    """Whether `line` is of the same function as `pinned`, and takes each of its calls alike."""
    (name, _, rest), (pinned_name, _, pinned_rest) = line.partition("("), pinned.partition("(")
    if name != pinned_name or not (rest and pinned_rest):
        return False
    new, old = (
        list(inspect.signature(eval(f"lambda {it[:-1]}: 0")).parameters.values())
        for it in (rest, pinned_rest)
    )
    for position, was in enumerate(old):
        places = new if was.kind is was.KEYWORD_ONLY else new[position : position + 1]
        if not any(was in (it, it.replace(default=it.empty)) for it in places):
            return False
    return all(it.default is not it.empty for it in new if it.name not in {o.name for o in old})


def assert_pinned(lines, is_wanted):
    pins = set(filter(is_wanted, PINS.read_text("utf-8").splitlines()))
    assert lines <= pins
    assert not [it for it in pins - lines if not any(extends(line, it) for line in lines)]


def test_names_and_signatures():
    assert_pinned(set(public_api()), lambda pin: not pin.startswith(EXTRAS))


@pytest.mark.parametrize("name", EXTRAS)
def test_those_of_an_extra(name):
    pytest.importorskip(name.removeprefix("nonan."))
    module = importlib.import_module(name)
    assert_pinned(set(names_in(module)), lambda pin: pin.startswith(name))
    test_nothing_else_looks_public(module)


def test_only_defaults_and_optional_parameters_extend_a_signature():
    pinned = "f(x, w, *, axis=-1)"
    assert extends("f(x, w=None, *, fill=0, axis=-1)", pinned)
    for changed in "w, x, *, axis=-1", "x, w, *, axis=0", "x, w, *, axis=-1, fill", "x, w":
        assert not extends(f"f({changed})", pinned)
    assert not extends("g(x, w, *, axis=-1)", pinned)


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_nothing_else_looks_public(module):
    names = {name for name in vars(module) if not name.startswith("_")}
    defined_here = {
        name
        for name in names
        if getattr(getattr(module, name), "__module__", "").startswith("nonan")
    }
    assert defined_here == set(module.__all__)


if __name__ == "__main__":
    pinned = PINS.read_text("utf-8").splitlines()
    extras = (line for it in EXTRAS for line in names_in(importlib.import_module(it)))
    lines = dict.fromkeys([*pinned, *public_api(), *extras])
    PINS.write_text("".join(f"{line}\n" for line in lines))
