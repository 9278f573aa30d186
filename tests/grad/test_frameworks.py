"""What `nonan.torch` and `nonan.jax` both promise."""

import inspect
import itertools
import operator
import pickle
from types import SimpleNamespace

import ml_dtypes
import nonan
import numpy as np
import pytest
import scipy.special
from grad.support import from_tensor, to_tensor
from nonan._ir.ops import TABLE, Kind
from nonan._stats import STATISTICS
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from ops_table import OPS

from verify.gpu_functions import ufunc_of

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")


@pytest.fixture(params=["torch", "replay", "jax"])
def framework(request, monkeypatch):
    if request.param == "jax":
        return SimpleNamespace(
            nonan=nonan.jax, xp=jax.numpy, array=jax.numpy.asarray, numpy=np.asarray, func=jax
        )
    monkeypatch.setattr(nonan.torch._autograd, "USES_KERNELS", request.param == "torch")
    return SimpleNamespace(
        nonan=nonan.torch, xp=torch, array=to_tensor, numpy=from_tensor, func=torch.func
    )


def run(framework, function, *arrays, **options):
    return framework.numpy(function(*map(framework.array, arrays), **options))


def halve(x):
    return x / 2


@nonan.torch.fuse
def fused_by_name(x):
    return x


def test_each_function_is_there_under_its_name(framework):
    names = {*OPS, *STATISTICS, "divide_no_nan", "multiply_no_nan", "stop_gradient"}
    names |= {"fuse", "protect", "diagnose", "matmul", "covariance_matrix", "correlation_matrix"}
    assert set(framework.nonan.__all__) == names
    for name in names:
        function = getattr(framework.nonan, name)
        assert function.__name__ == name and pickle.loads(pickle.dumps(function)) is function
    assert "axis" in inspect.signature(framework.nonan.softmax).parameters


ARRAYS = torch.Tensor, jax.Array


def matches_an_array(x):
    match x:
        case torch.Tensor() | jax.Array():
            return True
    return False


@pytest.mark.parametrize(
    "is_array",
    [
        lambda it: isinstance(it, ARRAYS) and not isinstance(it, list | np.ndarray),
        lambda it: torch.is_tensor(it) or isinstance(it, jax.Array),
        matches_an_array,
    ],
)
def test_a_traced_value_passes_for_the_frameworks_array(is_array, framework):
    fused = framework.nonan.fuse(lambda x: x * 2 if is_array(x) else x)
    assert run(framework, fused, np.float32([1])) == 2


def test_but_not_where_pytorch_would_read_its_memory():
    def body(x):
        return torch.relu(x) if isinstance(x, torch.Tensor) else x

    for _ in range(20):  # Python specialises a call that it has often made.
        with pytest.raises(TypeError):
            nonan.torch.fuse(body)(torch.ones(2))


SPECIAL = np.float32([0, -0.0, 0.5, 3, -2, 1e30, 1e-30, inf, -inf, nan])


@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_a_function_keeps_its_special_values(op, framework):
    values = SPECIAL[2:5] if op.name.startswith("complex_div") else SPECIAL
    arrays = np.meshgrid(*[values] * op.arity)
    found = run(framework, getattr(framework.nonan, op.name), *arrays)
    assert_allclose(found, op.ufunc(*arrays), 1e-6, strict=True)


@pytest.mark.parametrize("name", STATISTICS)
def test_so_does_a_statistic(name, framework):
    x = np.float32([[1, 2, nan], [inf, 3, inf], [-inf, -inf, 1], [1, 2, 3], [0, 0, 0], [1, nan, 2]])
    w = np.float32([[2, 1, 0], [1, 1, 3], [1, 1, 0], [0, 0, 0], [1, -2, 3], [1, 1, nan]])
    parameters, options = inspect.signature(getattr(nonan, name)).parameters, [{}]
    for key, value in ("skipna", True), ("fill", nan), ("ddof", 1), ("keepdims", True):
        options += [{key: value}] * (key in parameters)
    options += [{"ord": it, "fill": 2} for it in (1, 2, inf) if name == "normalize"]
    operands = {
        **dict.fromkeys(("norm", "normalize"), ((x,), (x[:, :0],))),
        **dict.fromkeys(
            ("weighted_cov", "weighted_corr"), ((x, w), (x, x * x, w > 0), (w, x, abs(w)))
        ),
        "cross_entropy": [(w, x)],
        "softmax_cross_entropy": [(x, abs(w)), (x, abs(w), w), (x, np.arange(6) % 3, w > 0)],
        "softmax_kl_div": [(x, w), (w, x, w), (x, w, w > 0)],
    }.get(name)
    operands = operands or [(x,), (x, w), (x, w > 0), (x[:, :0],)]
    for arrays, option in itertools.product(operands, options):
        found = run(framework, getattr(framework.nonan, name), *arrays, axis=[1], **option)
        expected = getattr(nonan, name)(*arrays, axis=1, **option)
        assert_allclose(found, expected, 1e-5, strict=True, err_msg=f"{len(arrays)} {option}")


PLAIN = [op for op in TABLE.values() if op.kind in (Kind.PLAIN, Kind.COMPARISON, Kind.COUNTERPART)]


def test_each_plain_op_runs(framework):
    floats, integers = np.float32([[0.25, 0.5, 2.5, -1.5, nan]]), np.int32([[1, 2, 7]])
    for op in PLAIN:
        ufunc = op.ufunc or ufunc_of(op)
        x = floats if any(it[0] == "f" for it in ufunc.types) else integers
        arrays = [x, x.T][: op.arity]
        found = run(framework, framework.nonan.fuse(ufunc), *arrays)
        assert_allclose(found, ufunc(*arrays), 1e-5, strict=True, err_msg=op.name)


DTYPES = [bool, "uint8", "int32", "float16", ml_dtypes.bfloat16, "float32", "complex64"]


@pytest.mark.parametrize("framework", ["torch", "jax"], indirect=True)
@pytest.mark.parametrize("pair", range(4))
def test_dtypes_are_the_frameworks(framework, pair):
    xp, fuse = framework.xp, framework.nonan.fuse
    arrays = [framework.array(np.ones(shape, it)) for it in DTYPES for shape in ((2,), ())]
    numbers = [True, 2, 2.5, np.float64(2)]
    if xp is not torch:
        arrays.append(xp.asarray(2.0))
    pairs = [
        (operator.mul, operator.mul),
        (nonan.xdivy, operator.truediv),
        (lambda x, y: nonan.weighted_mean(x, y, axis=()), operator.truediv),
        (lambda x, y: np.where(x == x, x, y) * 2, lambda x, y: xp.where(x == x, x, y) * 2),
    ]

    def dtype_of(function, *operands):
        return (function if xp is torch else lambda *it: jax.eval_shape(lambda: function(*it)))(
            *operands
        ).dtype

    for (ours, theirs), x, y in itertools.product([pairs[pair]], arrays, arrays + numbers):
        is_complex32 = xp is torch and "complex32" in str(torch.result_type(x, y))
        expected = torch.complex64 if is_complex32 else dtype_of(theirs, x, y)
        assert dtype_of(fuse(ours), x, y) == expected, (theirs, x, y)
    for x in arrays:
        assert fuse(np.sum)(x).dtype == x.sum().dtype
        assert fuse(np.mean)(x).dtype == fuse(np.exp)(x).dtype == xp.exp(x).dtype
    bounded = fuse(np.clip)(arrays[10], arrays[4], arrays[4])
    assert bounded.dtype == xp.float32


def test_a_count_or_a_number_beyond_float16(framework):
    @framework.nonan.fuse
    def ratios(x, mask):
        total, counts = x[:8].sum(), (x[:2] > 0) * 70_000
        mean = nonan.weighted_mean(x[:2], counts)
        return total / mask.sum(), total / 2**17, total * 2.0**-26, mean

    found = ratios(*map(framework.array, (np.full(2**17, 1024, "float16"), np.ones(2**17, bool))))
    found = np.array(list(map(framework.numpy, found)))
    assert_array_equal(found, np.float16([2**-4, 2**-4, 2**-13, 1024]), strict=True)


def test_numbers_lists_and_numpys_arrays_are_operands(framework):
    functions, x = framework.nonan, framework.array(np.float32([1, 2]))
    results = [
        functions.div_no_nan(1, 0),
        functions.mul_no_nan([nan, 2.0], (0, 1)),
        functions.weighted_mean(x, w=np.array([True, False])),
        functions.weighted_sum(x=3.0, w=x),
        functions.fuse(lambda x: np.float32([3, 4]) * x)(x),
    ]
    assert {(type(it), it.dtype) for it in results} == {(type(x), x.dtype)}
    assert [it.tolist() for it in results] == [0, [0, 2], 1, 9, [3, 8]]


def test_several_results_of_which_some_have_no_gradient(framework):
    @framework.nonan.fuse
    def several(x):
        return {"sum": (x * x).sum(), "rest": (x > 0, scipy.special.digamma(x), x, "label")}

    def total(x):
        results = several(x)
        assert results["rest"][3] == "label"
        return results["sum"] + (results["rest"][2] * results["rest"][0]).sum()

    assert_array_equal(run(framework, framework.func.grad(total), np.float32([1, 2])), [3, 5])
    with pytest.raises(TypeError, match="no derivative for digamma"):
        run(framework, framework.func.grad(lambda x: several(x)["rest"][1]), np.float32(1))


def test_closed_over_arrays_get_their_gradients(framework):
    x = framework.array(np.float32([2, nan]))

    def total(w):
        inner = framework.nonan.fuse(lambda w, x: w * x)
        plain = nonan.fuse(lambda w, x: w * x)

        def body(x):
            terms = w * x + x * w + np.where(x > 0, w, 0) + inner(w, x) + plain(w, x)
            return nonan.weighted_sum(terms, x == x) + framework.nonan.weighted_sum(w, x == x)

        return framework.nonan.fuse(body)(x)

    assert_array_equal(run(framework, framework.func.grad(total), np.float32([1, 1])), [10, 0])


def test_nonans_grad_inside(framework):
    slope = framework.nonan.fuse(nonan.grad(lambda x: nonan.weighted_sum(x[1:] ** 3)))
    found = run(framework, framework.func.grad(lambda x: slope(x).sum()), np.float32([nan, 2]))
    assert_array_equal(found, [0, 12])


def mixed(x, w):
    scaled = nonan.softmax(x[::-1].T.reshape(3, 2) ** w.max(), w[:2] > 0)
    return nonan.weighted_var(scaled[1:], w[2], axis=0).sum() + (x * w).mean()


@pytest.mark.parametrize("axes", [(0, 0), (2, None), (None, 1)])
def test_vmap(axes, framework):
    rng = np.random.default_rng(0)
    x, w = rng.random((4, 2, 3), "float32"), rng.random((4, 3), "float32")
    x, w = (
        it[:1].repeat(4, 0) if axis is None else it for it, axis in zip((x, w), axes, strict=True)
    )
    given = [
        it[0] if axis is None else np.moveaxis(it, 0, axis)
        for it, axis in zip((x, w), axes, strict=True)
    ]
    fused, func = framework.nonan.fuse(mixed), framework.func
    gradients = list(map(nonan.grad(mixed), x, w))
    assert_allclose(run(framework, func.vmap(fused, axes), *given), list(map(mixed, x, w)), 1e-5)
    assert_allclose(run(framework, func.vmap(func.grad(fused), axes), *given), gradients, 1e-4)
    total = func.grad(lambda *it: func.vmap(fused, axes)(*it).sum())
    expected = np.sum(gradients, 0) if axes[0] is None else np.moveaxis(gradients, 0, axes[0])
    assert_allclose(run(framework, total, *given), expected, 1e-4)


def test_a_hessian_has_no_nan_in_any_mode(framework):
    fused = framework.nonan.fuse(lambda x: nonan.weighted_sum(np.sqrt(x) * x[0], x > 0))
    func, x = framework.func, np.float32([1, 4, nan, 0])
    expected = np.pad([[0.75, 0.25], [0.25, -1 / 32]], (0, 2))
    assert_array_equal(run(framework, func.hessian(fused), x), expected)
    for outer, inner in (func.jacrev, func.jacrev), (func.jacrev, func.jacfwd), (func.jacfwd,) * 2:
        assert_array_equal(run(framework, outer(inner(fused)), x), expected)


def test_the_frameworks_own_functions_get_advice(framework):
    xp, x = framework.xp, framework.array(np.float32([1, 2]))
    for body, advice in [
        (xp.exp, "np.exp,"),
        (lambda x: xp.where(x > 0, x, 0.0), "np.where"),
        (lambda x: x.softmax(-1), "nonan.softmax,"),
        (lambda x: x.relu(), "np.exp, np.where"),
        (lambda x: x.sum(dim=0), "write axis="),
        (lambda x: x.detach(), "nonan.stop_gradient"),
    ]:
        with pytest.raises(TypeError, match=advice):
            framework.nonan.fuse(body)(x)

    def outside(w):
        return framework.nonan.fuse(lambda x: (x * nonan.softmax(w)).sum())(x)

    with pytest.raises((TypeError, RuntimeError), match=framework.nonan.__name__):
        framework.func.grad(outside)(x)


def test_a_ufunc_that_the_framework_lacks_is_named(framework):
    fused = framework.nonan.fuse(scipy.special.erfcx)
    if framework.xp is torch and nonan.torch._autograd.USES_KERNELS:
        assert run(framework, fused, np.float32(0)) == 1
    else:
        with pytest.raises(TypeError, match="in place of erfcx"):
            run(framework, fused, np.float32(0))


def test_bad_input(framework):
    functions, x = framework.nonan, framework.array(np.float32([1, 2]))
    for call, error, message in [
        (lambda: functions.fuse(x), TypeError, "takes a function"),
        (lambda: functions.softmax(x, dim=0), TypeError, "pass axis= instead"),
        (lambda: functions.softmax(x, 0), TypeError, "write axis=0"),
        (lambda: functions.logsumexp(x[None], (0, 1)), TypeError, r"write axis=\(0, 1\)"),
        (lambda: functions.softmax(x * 1j), TypeError, "softmax is not defined for complex"),
        (lambda: functions.xlogy(x, [1, 2, 3]), ValueError, "broadcast"),
        (lambda: functions.xlogy(x, np.ma.array([1, 2])), TypeError, "MaskedArray"),
        (lambda: functions.weighted_mean(x, fill=x), TypeError, "fill"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_fused_function_pickles(framework):
    assert run(framework, pickle.loads(pickle.dumps(framework.nonan.fuse(halve))), 4) == 2
    assert pickle.loads(pickle.dumps(fused_by_name)) is fused_by_name


@pytest.mark.parametrize("length", [3, 100_000])
def test_a_write_to_an_argument_of_numpys_is_noticed(framework, length):
    weights = np.ones(length, "f4")

    def body(x, y):
        weights[0] += 1
        return (x * y).sum()

    x = framework.array(np.ones(length, "f4"))
    with pytest.raises(ValueError, match="written to"):
        framework.nonan.fuse(body)(x, weights)
