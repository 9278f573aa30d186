"""The optional features: they change no bits, and one that the driver gets wrong is left unused."""

import operator

import nonan
import numpy as np
import pytest
from gpu.support import hard_values, on_gpu
from nonan.gpu import _device, _startup
from nonan.gpu._shader import features, library
from nonan.testing import assert_same_bits

pytestmark = pytest.mark.usefixtures("gpu")
hardware_floats = pytest.mark.parametrize("name", ["float32", "float64"])


@pytest.fixture
def needs_all(adapter):
    if (
        not adapter.is_software
        or features.offered(_device.current().driver.features()) != features.ALL
    ):
        pytest.skip("faults are simulated on a software adapter that offers every feature")


def test_a_sound_driver_keeps_all_that_it_offers(needs_all):
    assert _device.current().limits.features == features.ALL


def test_a_device_is_asked_only_for_what_it_offers():
    assert features.offered([]) == {"float32"}
    assert features.offered(["SHADER_F64"]) == {"float32"}
    assert features.offered(["SHADER_INT64"]) == {"float32", "int64"}


def test_no_feature_adds_a_loop():
    """`inlined_size` bounds a shader's turns from the definitions without features."""
    for feature in features.ALL:
        text = " ".join(library.replacements(feature).values())
        assert not {"for", "while", "loop"} & set(text.split())


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("function", [nonan.xlogy, lambda x, y: x.reshape(-1, 37).sum(1)])
def test_inexact_results_have_the_same_bits_too(function, dtype, limit):
    x, y = (it[: 37 * 300] for it in hard_values(dtype, 1000))
    with_features = on_gpu(function, x, y)
    limit(features=features.NONE)
    assert_same_bits(on_gpu(function, x, y), with_features)


def careless_hardware(name):
    """Flushes subnormals, makes every zero negative, and turns infinities and NaN into 1."""
    width = name[-2:]
    spoiled = (
        f"var y = x; if less_{width}(absolute_{name}(x), "
        f"from_top_word_{width}(1u << {np.finfo(name).nmant % 32}u)) {{ y = SIGN_{name}; }} "
        f"if isfinite_{name}(x) == 0u {{ y = ONE_{name}; }} return y;"
    )
    join, part = ("to_u64", "from_u64") if name == "float64" else ("", "")
    spoil = f"fn spoiled(x: U{width}) -> U{width} {{ {spoiled} }}"
    return {
        f"to_hardware_{name}": f"fn to_hardware_{name}(x: U{width}) -> f{width} "
        f"{{ return bitcast<f{width}>({join}(spoiled(x))); }} {spoil}",
        f"from_hardware_{name}": f"fn from_hardware_{name}(x: f{width}) -> U{width} "
        f"{{ return spoiled({part}(bitcast<u{width}>(x))); }}",
    }


@hardware_floats
def test_sums_survive_all_that_wgsl_allows(name, needs_all, replace_definitions):
    replace_definitions(careless_hardware(name), name)
    info = np.finfo(name)
    exponents = np.r_[-info.nmant - 1 : info.nmant + 8] + info.minexp
    exponents = np.append(exponents, info.maxexp - np.arange(1, 4))
    sizes = np.ldexp.outer([1, 1 + float(info.eps), 1.5, 2 - float(info.eps)], exponents).ravel()
    edges = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan, 0.0, -0.0]]).astype(name)
    for x, y in hard_values(name, 4000), [it.ravel() for it in np.meshgrid(edges, edges)]:
        with np.errstate(all="ignore"):
            assert_same_bits(on_gpu(operator.add, x, y), x + y)


FAULTY_ADDITIONS = {
    "rounds towards zero": """
        let exact = sum_{1}(unpack_{0}(x), unpack_{0}(y));
        let kept = exact.significand & shl_{1}(~U{1}(), {2}u);
        return pack_{0}(Number{1}(exact.kind, exact.negative, exact.exponent, kept));""",
    "rounds ties away": """
        let exact = sum_{1}(unpack_{0}(x), unpack_{0}(y));
        let kept = exact.significand | from_word_{1}(1u);
        return pack_{0}(Number{1}(exact.kind, exact.negative, exact.exponent, kept));""",
    "does not compile": "return nonsense;",
}


@hardware_floats
@pytest.mark.parametrize("fault", FAULTY_ADDITIONS)
def test_faulty_addition_falls_back_to_integers(name, fault, needs_all, replace_definitions):
    width = int(name[-2:])
    body = FAULTY_ADDITIONS[fault].format(name, width, width - 1 - np.finfo(name).nmant)
    function = f"fn add_{name}(x: U{width}, y: U{width}) -> U{width} {{ {body} }}"
    replace_definitions({f"add_{name}": function}, name)
    working = _startup.working_features()
    assert working == features.ALL - {name}
    x, y = hard_values(name, 300)
    with _device.trying(working), np.errstate(all="ignore"):
        assert_same_bits(on_gpu(operator.add, x, y), x + y)


@hardware_floats
def test_products_survive_all_that_wgsl_allows(name, needs_all, replace_definitions):
    """Every exponent, times those that take it to either end of the range."""
    replace_definitions(careless_hardware(name), name)
    info, rng = np.finfo(name), np.random.default_rng(0)
    first = np.r_[info.minexp - 3 : info.maxexp + 1][:, None, None]
    ends = np.add.outer([info.minexp, info.maxexp], np.r_[-4:3]).reshape(-1, 1)
    digits = np.array([1, 1.5, 2 - float(info.eps)])
    with np.errstate(all="ignore"):
        x = np.ldexp(digits.repeat(3), first) * rng.choice([-1, 1], first.shape)
        y = np.ldexp(np.tile(digits, 3), ends - first)
        edges = [it.ravel().astype(name) for it in np.broadcast_arrays(x, y)]
        for x, y in hard_values(name, 4000), edges:
            assert_same_bits(on_gpu(operator.mul, x, y), x * y)


def faulty_products(fault, name):
    width = int(name[-2:])
    head = f"_{name}(x: U{width}, y: U{width}) -> U{width}"
    exact = f"product_{width}(unpack_{name}(x), unpack_{name}(y))"
    if fault == "fused":
        wide, product = 2 * width, f"multiply_in_integers_{name}(x, y)"
        return {
            f"multiply_{name}": f"""fn multiply{head} {{
                    unrounded = exact_{exact};
                    rounded = {product};
                    return rounded;
                }}
                var<private> unrounded: Number{wide};
                var<private> rounded: U{width};""",
            f"add_{name}": f"""fn add{head} {{
                    if !is_zero_{width}(x ^ rounded) | is_zero_{width}(x) {{
                        return add_in_integers_{name}(x, y);
                    }}
                    let total = sum_{wide}(unrounded, widened_{width}(unpack_{name}(y)));
                    return pack_{name}(narrowed_{wide}(total));
                }} // It needs the variables beside multiply_{name}.""",
        }
    body = FAULTY_ADDITIONS[fault].format(name, width, width - 1 - np.finfo(name).nmant)
    return {f"multiply_{name}": f"fn multiply{head} {{ {body.replace('sum_', 'product_')} }}"}


@hardware_floats
@pytest.mark.parametrize("fault", ["rounds towards zero", "rounds ties away", "fused"])
def test_faulty_multiplication_falls_back_to_integers(name, fault, needs_all, replace_definitions):
    replace_definitions(faulty_products(fault, name), name)
    _startup._check_addition(np.dtype(name))
    with pytest.raises(nonan.gpu.GpuError, match="does not round"):
        _startup._check_multiplication(np.dtype(name))
    assert _startup.working_features() == features.ALL - {name}


def test_faulty_64_bit_integers_fall_back_to_words(needs_all, replace_definitions):
    no_upper_half = "fn mul_wide_32(a: U32, b: U32) -> U64 { return U64(a * b, 0u); }"
    replace_definitions({"mul_wide_32": no_upper_half}, "int64")
    assert _startup.working_features() == {"float32"}
