"""What is public is kept for ever: change or remove no line of `public_api.txt`.

`make pins` runs this file, to add the lines of what is new.
"""

import inspect
from pathlib import Path

import nonan
import numpy as np
import pytest

PINS = Path(__file__).with_name("public_api.txt")
MODULES = nonan, nonan.gpu, nonan.oracle, nonan.testing
# What Python adds to classes by itself, which differs between its versions; and what only raises.
IMPLICIT = {"__class_getitem__", "__getattr__", "__getstate__", "__replace__", "__setstate__"}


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


def public_api():
    for module in MODULES:
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from describe("nonan.fuse(...).explain", nonan.fuse(abs).explain)


def test_names_and_signatures():
    assert set(public_api()) == set(PINS.read_text("utf-8").splitlines())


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
    PINS.write_text("".join(f"{line}\n" for line in dict.fromkeys([*pinned, *public_api()])))
