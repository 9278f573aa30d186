"""`nonan.grad` and `nonan.value_and_grad`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import nonan
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python

X = np.array([1.0, 2, 3])


def product(x, y, scale=1):
    return (x * y).sum() * scale


@nonan.grad
def slope_of_square(x):
    return x * x


def test_argnums():
    assert_array_equal(nonan.grad(product, 1)(X, 2 * X, scale=2), 2 * X)
    assert_array_equal(nonan.grad(product, [-1, 0, 1])(X, 2 * X), [X, 2 * X, X])
    value, (gradient,) = nonan.value_and_grad(product, (0,))(X, 2)
    assert (value, gradient.tolist()) == (12, [2, 2, 2])


def test_other_uses_of_the_same_array_are_constants():
    assert_array_equal(nonan.grad(product)(X, X), X)
    assert_array_equal(nonan.grad(lambda x: product(x, X))(X), X)


def test_a_gradient_has_the_nesting_of_its_argument():
    parameters = {"w": X, "more": (2.0, [np.float32(3), X[:0]]), "list": [1.0, 2.0]}
    found = nonan.grad(lambda p: product(p["w"], p["more"][0]) + p["list"][1])(parameters)
    np.testing.assert_equal(found, {"w": [2, 2, 2], "more": (6, [0, []]), "list": [0, 1]})
    assert found["more"][1][0].dtype == np.float32


@pytest.mark.parametrize("body", [lambda x: 2.0, lambda x: X.sum(), lambda x: (x > 0).mean()])
def test_a_result_that_does_not_vary(body):
    value, gradient = nonan.value_and_grad(body)(X)
    assert (value, gradient.tolist()) == (body(X), [0, 0, 0])


def test_each_call_runs_the_body_and_gives_new_memory():
    scale, seen = np.ones(3), []
    gradients = nonan.grad(lambda x, y: ((x + y) * scale).sum() * len(seen), (0, 1))
    for count in range(3):
        scale += 1
        seen.append(gradients(X, X))
        assert_array_equal(seen[-1], np.full((2, 3), count * (count + 2)))
    assert not np.shares_memory(*seen[-1])


def test_one_layout_or_constant_does_not_decide_for_the_next():
    gradient = nonan.grad(lambda x, w: nonan.weighted_sum(x * x, w))
    x = np.arange(6.0).reshape(2, 3)
    weights = [nonan.constant(0 * x), x, nonan.constant(x + 1), np.asfortranarray(x), x[::-1]]
    for w in [*weights, x.astype(">f8"), np.broadcast_to(2.0, x.shape)]:
        assert_array_equal(gradient(x, w), 2 * x * w)
        assert_array_equal(gradient(w, x), 2 * x * w)


def test_they_nest():
    derivative = lambda x: np.exp(2 * x)  # noqa: E731
    for order in range(1, 5):
        derivative = nonan.grad(derivative)
        assert derivative(0.0) == 2**order
    # The inner function closes over the outer argument, which it must take for a constant.
    assert nonan.grad(lambda x: x * nonan.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert nonan.grad(lambda x: nonan.grad(lambda y: x * y * y)(x))(3.0) == 12


def test_inside_a_fused_function_and_around_one():
    def loss(x, w):
        return nonan.weighted_mean(x * x, w)

    @nonan.fuse
    def step(x, w):
        value, gradient = nonan.value_and_grad(loss)(x, w)
        return x - gradient, value

    x, w = np.array([2, np.nan]), np.array([1, 0])
    np.testing.assert_equal(step(x, w), ([-2, np.nan], 4))
    assert "chain_product" in step.explain(x, w)
    assert_array_equal(nonan.grad(nonan.fuse(loss))(x, w), [4, 0])
    assert_array_equal(nonan.grad(lambda x: nonan.fuse(loss)(X, X) * x.sum())(X), 6)


def test_scipy_minimizes_with_it():
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    start = np.linspace(-1, 2, 7)
    assert_allclose(nonan.grad(rosenbrock)(start), scipy.optimize.rosen_der(start), 1e-14)
    found = scipy.optimize.minimize(nonan.value_and_grad(rosenbrock), start + 1, jac=True)
    assert_allclose(found.x, 1, 1e-4)


def test_as_a_method_on_threads_and_pickled():
    class Model:
        scale = 3

        @nonan.grad
        def slope(self, x):
            return nonan.weighted_sum(x * x) * self.scale

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Model().slope, np.arange(200.0))) == list(range(0, 1200, 6))
    assert pickle.loads(pickle.dumps(slope_of_square)) is slope_of_square
    assert pickle.loads(pickle.dumps(nonan.value_and_grad(product, 1)))(2.0, 3.0) == (6, 2)


def test_gpu_arrays_give_gpu_arrays(gpu):
    on_device = nonan.gpu.asarray(X)
    value, (of_x, of_scale) = nonan.value_and_grad(product, (0, 2))(on_device, X, 2.0)
    assert [it.numpy().tolist() for it in (value, of_x, of_scale)] == [28, [2, 4, 6], 14]
    assert nonan.grad(lambda scale, x: scale * scale)(2.0, on_device).numpy() == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nonan.grad(X), "grad takes a function"),
        (lambda: nonan.grad(product, "x"), "argnums of grad"),
        (lambda: nonan.grad(product, 1)(X, y=X), "pass by position"),
        (lambda: nonan.grad(product, ())(X, X), "no array"),
        (lambda: nonan.grad(product)(1, X), "not for the dtype int64"),
        (lambda: nonan.grad(product)(None, X), "not for a NoneType"),
        (lambda: nonan.value_and_grad(np.exp)(X), r"value_and_grad needs .* shape \(3,\)"),
        (lambda: nonan.grad(lambda x: x * 1j)(1.0), "not complex128"),
        (lambda: nonan.grad(lambda x: x > 0)(1.0), "not bool"),
        (lambda: nonan.grad(lambda x: (x, x))(1.0), "not a tuple"),
        (lambda: nonan.grad(lambda x: x if x else 0)(1.0), "cannot branch"),
        (lambda: nonan.grad(lambda x: np.add(x, 1, out=x))(X), "cannot write to an argument"),
        (lambda: nonan.grad(product)(np.ma.array(X), X), r"grad does not take .*; pass it.filled"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(TypeError, match=message):
        call()
    assert nonan.weighted_sum(X) == nonan.fuse(nonan.weighted_sum)(X) == 6


def test_importing_nonan_loads_no_framework():
    code = "import nonan, sys; print({'torch', 'jax', 'scipy'} & set(sys.modules))"
    assert run_python(code) == "set()"
