"""Each row of the op table has all its other parts. A failure names the op and what it lacks."""

import inspect
import itertools
import re
from pathlib import Path

import nonan
import numpy as np
import pytest
from gpu.support import ALL_DTYPES
from nonan import _nonan, oracle
from nonan._ir.ops import TABLE, Accuracy, ComplexOperands, Kind, foreign
from nonan._ir.program import Output, Program, Step
from nonan._ir.promotion import reduction_dtype, resolve
from nonan.gpu._shader import features, library, writer
from nonan.gpu._shader.steps import expression

from benches import inputs, peers
from verify import __main__ as long_checks
from verify.gpu_functions import ufunc_of

ROOT = Path(__file__).parents[2]
#: The reductions that only the statistics use, of float64.
INNER_SUMS = ("residual", "excess")


def every(*kinds, but=None):
    ops = [op for op in TABLE.values() if op.kind in kinds and op.name != but]
    return pytest.mark.parametrize("op", ops, ids=str)


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


@every(Kind.FUNCTION)
def test_it_is_exported_and_typed(op):
    advice = f"{op}: run `make pins`"
    assert getattr(nonan, op.name, None) is op.ufunc and op.name in nonan.__all__, advice
    assert f"\n{op}: " in Path(nonan.__file__).with_name("_nonan.pyi").read_text("utf-8"), advice


@every(Kind.FUNCTION)
def test_it_has_an_oracle(op):
    assert op.name in oracle.__all__, f"state {op} in nonan/oracle"
    assert len(inspect.signature(getattr(oracle, op.name)).parameters) == op.arity


def test_there_is_no_other_function():
    def ufuncs(module):
        return {name for name, value in vars(module).items() if isinstance(value, np.ufunc)}

    functions = {op.name for op in TABLE.values() if op.kind is Kind.FUNCTION}
    assert ufuncs(_nonan) == functions
    assert ufuncs(nonan) == set(oracle.__all__) == {*functions, "divide_no_nan", "multiply_no_nan"}


@every(Kind.FUNCTION)
def test_the_manual_states_it_with_the_tables_accuracy(op):
    row = re.search(rf"^\| `{op}\(.*\| ([\w' ]+) \|$", page("functions.md"), re.M)
    assert row, f"add {op} to docs/functions.md"
    words = {Accuracy.EXACT: "exact", Accuracy.FAITHFUL: "faithful", Accuracy.PRESCRIBED: "bits"}
    words |= {Accuracy.TWO_ULP: "2 ULP", Accuracy.FOUR_ULP: "4 ULP"}
    assert row[1].endswith(words[op.accuracy])


SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "negative": "-",
    "absolute": "abs",
    "bitwise_and": "&",
    "bitwise_or": "\\|",
    "invert": "~",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


@every(Kind.PLAIN, Kind.COMPARISON, Kind.REDUCTION)
def test_the_manual_lists_numpys_op(op):
    if op.name not in vars(np):
        assert op.name in INNER_SUMS
        return
    for name in "fusion.md", "gpu.md":
        code = " ".join(re.findall(r"`([^`\n]+)`", page(name))).replace("np.", "").split()
        assert SYMBOLS.get(op.name, op.name) in code, f"add {op} to docs/{name}"


@every(Kind.COUNTERPART)
def test_the_manual_lists_a_counterpart_and_its_worst_error(op):
    assert f"`{op}`" in page("gpu.md"), f"add {op} to docs/gpu.md"
    if op.accuracy is not Accuracy.EXACT:
        assert f"\n| `{op}` |" in page("accuracy.md"), (
            "run `make verify ARGS='--parts gpu --write'`"
        )


def gpu_dtypes(op):
    takes_complex = op.complex is ComplexOperands.DEFINED
    return [dtype for dtype in ALL_DTYPES if takes_complex or dtype.kind != "c"]


@every(Kind.FUNCTION, Kind.PLAIN, Kind.COMPARISON, Kind.COUNTERPART, Kind.STEP)
def test_it_has_wgsl_for_each_dtype(op):
    dtypes = gpu_dtypes(op)
    if op.kind is Kind.COUNTERPART:
        op = foreign(ufunc_of(op), 0, (False,) * op.arity)
    by_name = {dtype.name: dtype for dtype in ALL_DTYPES}
    loops = [([by_name[it] for it in given], by_name[result]) for given, result in op.signatures]
    for dtype in dtypes if op.ufunc else ():
        try:
            loops.append(resolve(op, [dtype] * op.arity))
        except TypeError:
            continue
    if op.name == "cast":
        loops = [([source], target) for source, target in itertools.product(ALL_DTYPES, repeat=2)]
    # An upload swaps bytes.
    assert loops or op.name == "swap_bytes"
    for operands, result in loops:
        steps = [Step(TABLE["input"], dtype) for dtype in operands]
        text = expression(Step(op, result, tuple(range(op.arity))), steps)
        for available in features.NONE, features.ALL:
            assert_is_whole(library.link(text, available), available, op)


def assert_is_whole(linked, available, op):
    known = set(library.definitions()).union(*map(library.replacements, available))
    called = set(re.findall(r"\b(\w+_(?:bool|u?int\d+|b?float\d+|complex\d+))\(", linked))
    assert called <= known, f"{op} lacks some WGSL"


# On the GPU the statistics take two plain sums in place of `excess`.
@every(Kind.REDUCTION, but="excess")
def test_a_reduction_has_wgsl_for_each_dtype(op):
    dtypes = [np.dtype(float)] if op.name in INNER_SUMS else ALL_DTYPES
    for dtype in {reduction_dtype(op, it) for it in dtypes if it.kind != "c"}:
        program = Program((Step(TABLE["input"], dtype),), (Output(0, op, (1,)),))
        for totals, available in itertools.product((False, True), (features.NONE, features.ALL)):
            sizes, packed = (dtype.itemsize,) * 2, (False, False)
            shader = writer.Shader(
                program, sizes, (0, 1), packed, 1, 1, 1, totals, totals, totals, available
            )
            assert_is_whole(writer.source(shader), available, op)


@every(Kind.FUNCTION)
def test_the_benchmark_has_a_peer_for_it(op):
    assert op.name in peers.idioms(np), f"add {op} to benches/peers.py"
    assert len(inputs.operands(op.name, inputs.DTYPES[op.name][0], 4)) == min(op.arity, 2)


@every(Kind.FUNCTION)
def test_an_inexact_function_has_a_long_check(op):
    is_inexact = op.accuracy not in (Accuracy.EXACT, Accuracy.PRESCRIBED)
    assert (op.name in long_checks.SAMPLES) == is_inexact, f"add {op} to verify/"
