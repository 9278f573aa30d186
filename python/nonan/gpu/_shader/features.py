"""What a device may have beyond 32-bit integers. No exact result depends on any of it.

Each feature replaces some of the library's definitions with those of a template in `wgsl/native/`.
"""

from collections.abc import Collection

from nonan.gpu._shader.parameters import Values, float_values

Features = frozenset[str]

#: What each feature needs of the device, by wgpu's names. A `u64` carries the bits of an `f64`.
_REQUIREMENTS = {
    "int64": {"SHADER_INT64"},
    "float32": set(),
    "float64": {"SHADER_INT64", "SHADER_F64"},
}

ALL: Features = frozenset(_REQUIREMENTS)
NONE: Features = frozenset()


def offered(by_device: Collection[str]) -> Features:
    return frozenset(name for name, needs in _REQUIREMENTS.items() if needs.issubset(by_device))


def instance(feature: str) -> tuple[list[str], Values]:
    """The template of a feature, and the values that it is filled with."""
    if feature == "int64":
        return ["native/int64"], {}
    there, back = ("to_u64", "from_u64") if feature == "float64" else ("", "")
    return ["native/float"], float_values(feature) | {"to_scalar": there, "from_scalar": back}
