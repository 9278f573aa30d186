"""The values that the templates in `wgsl/statistics/` are filled with, as in `parameters`."""

from collections.abc import Iterator

from nonan.gpu._shader.parameters import FLOATS, Values, float_values, widths


def instances() -> Iterator[tuple[str, Values]]:
    yield "statistics/double", {}
    for width in (32, 64):
        yield "statistics/divergence", widths(width)
        yield "statistics/steps", float_values(f"float{width}")
    for name in FLOATS:
        yield "statistics/entropy", float_values(name)
