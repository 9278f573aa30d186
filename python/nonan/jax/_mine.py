import operator
import re
from collections.abc import Mapping
from typing import Any

import jax

# MINE
# Formulas

SymbolicLength: type = type(jax.export.symbolic_shape("n")[0])


def symbols_of(length: Any) -> list[str]:
    return sorted(length._get_vars())


def evaluate(length: Any, values: Mapping[str, int]) -> int:
    """From its text, since JAX's own way overflows in 32 bits."""
    text = re.sub(r"\b[^\W\d]\w*\b(?!\()", lambda it: f"({values[it[0]]})", str(length))
    return int(eval(text.replace("^", "**"), {"floordiv": operator.floordiv, "mod": operator.mod}))


def weakened(array: Any) -> Any:
    return jax.lax.convert_element_type_p.bind(
        array, new_dtype=array.dtype, weak_type=True, sharding=None
    )
