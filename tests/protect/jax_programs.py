"""Programs whose weights go NaN in plain JAX.

Each trains with `protect`, or the identity in its place, on data that is dirty or has been cleaned,
and returns its weights. The model's code is the same either way.
"""

import jax
import jax.numpy as jnp
import nonan.jax
import numpy as np
from jax import lax
from protect.jax_support import assert_close, is_finite, normal, spoiled

STEPS = 20
KEEP = np.arange(8) % 4 != 1


def _descend(loss, weights, *data):
    @jax.jit
    def step(weights, *data):
        gradient = jax.grad(loss)(weights, *data)
        return jax.tree.map(lambda it, slope: it - 0.05 * slope, weights, gradient)

    for _ in range(STEPS):
        weights = step(weights, *data)
    return weights


def force_field(protect, is_dirty):
    """A loss on forces, which are a gradient. Cleaning moves the self-distances off 0."""
    is_self = np.eye(4, dtype=bool)
    offset = 0 if is_dirty else is_self

    def energy(weights, positions):
        distances = jnp.sqrt(((positions[:, None] - positions) ** 2).sum(-1) + offset)
        features = jnp.stack([1 / distances, jnp.exp(-distances)], -1)
        return jnp.where(is_self, 0, jnp.tanh(features @ weights[0]) @ weights[1]).sum()

    def loss(weights, positions, forces):
        return ((jax.grad(protect(energy), 1)(weights, positions) + forces) ** 2).mean()

    positions = 2 * normal(4, 3, seed=2)
    return _descend(loss, [normal(2, 5), normal(5, seed=1) / 4], positions, normal(4, 3, seed=3))


def recurrent_network(protect, is_dirty):
    is_real = np.arange(6)[:, None] < [6, 3, 4]

    def loss(weights, inputs, targets):
        def cell(state, given):
            new = jnp.tanh(state @ weights["state"] + given[0] @ weights["input"])
            return jnp.where(given[1][:, None], new, state), None

        state, _ = lax.scan(cell, jnp.zeros((3, 4)), (inputs, is_real))
        return ((state.sum(1) - targets) ** 2).mean()

    inputs = spoiled(normal(6, 3, 2), is_real, np.nan if is_dirty else 0)
    weights = {"state": normal(4, 4, seed=1) / 2, "input": normal(2, 4, seed=2)}
    return _descend(protect(loss), weights, inputs, normal(3, seed=3))


def hidden_markov_model(protect, is_dirty):
    """From left to right, so some states cannot be reached. Cleaning makes them unlikely."""
    never = -np.inf if is_dirty else -1e4
    is_allowed = np.eye(4) + np.eye(4, k=1) > 0

    def loss(weights, symbols):
        moves = jax.nn.log_softmax(jnp.where(is_allowed, weights[0], never))
        emits = jax.nn.log_softmax(weights[1])

        def forward(alpha, symbol):
            return jax.nn.logsumexp(alpha[:, None] + moves, 0) + emits[:, symbol], None

        start = jnp.array([0, never, never, never])
        return -jax.nn.logsumexp(lax.scan(forward, start, symbols)[0])

    symbols = np.array([0, 0, 1, 2, 2, 1, 0])
    return _descend(protect(loss), [normal(4, 4), normal(4, 3, seed=1)], symbols)


def _regression(is_dirty, *shape):
    """Some samples are missing, inputs and targets both."""
    arrays = normal(8, *shape), normal(8, seed=1)
    return [spoiled(it, KEEP, np.nan if is_dirty else 0) for it in arrays]


def _squared_error(predictions, targets):
    return jnp.mean((predictions - targets) ** 2, where=KEEP)


def flax_linen(protect, is_dirty):
    import optax
    from flax import linen
    from flax.training.train_state import TrainState

    class Model(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = linen.GroupNorm(2)(linen.Conv(4, (3,))(x))
            x = x + linen.SelfAttention(2, use_bias=False)(linen.LayerNorm()(x))
            x = linen.Dropout(0.2, deterministic=False)(linen.gelu(x))
            return linen.Dense(1)(linen.RNN(linen.GRUCell(3))(x)[:, -1])[:, 0]

    def loss(params, inputs, targets, key):
        return _squared_error(Model().apply(params, inputs, rngs={"dropout": key}), targets)

    @jax.jit
    def step(state, *data):
        key = jax.random.key(state.step)
        return state.apply_gradients(grads=jax.grad(protect(loss))(state.params, *data, key))

    data = _regression(is_dirty, 5, 2)
    params = jax.jit(Model().init)(jax.random.key(0), data[0])
    state = TrainState.create(apply_fn=None, params=params, tx=optax.sgd(0.05, 0.9))
    for _ in range(STEPS):
        state = step(state, *data)
    return state.params


def flax_nnx(protect, is_dirty):
    """The model changes its batch statistics and its dropout's key in place."""
    import optax
    from flax import nnx

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(2, 6, rngs=rngs), nnx.Linear(6, 1, rngs=rngs)
            self.norm, self.dropout = nnx.BatchNorm(6, rngs=rngs), nnx.Dropout(0.2, rngs=rngs)

        def __call__(self, x):
            x = self.norm(self.first(x), mask=KEEP[:, None])
            return self.last(self.dropout(nnx.gelu(x)))[:, 0]

    def loss(model, inputs, targets):
        return _squared_error(model(inputs), targets)

    @nnx.jit
    def step(model, optimizer, *data):
        optimizer.update(model, nnx.grad(protect(loss))(model, *data))

    model = Model(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.sgd(0.05), wrt=nnx.Param)
    for _ in range(STEPS):
        step(model, optimizer, *_regression(is_dirty, 2))
    return nnx.state(model, nnx.Not(nnx.RngKey))


def equinox(protect, is_dirty):
    import equinox as eqx
    import optax

    def loss(model, inputs, targets):
        inputs = eqx.error_if(inputs, inputs > 100, "out of range")
        return _squared_error(jax.vmap(model)(inputs), targets)

    @eqx.filter_jit
    def step(model, state, *data):
        _, gradient = eqx.filter_value_and_grad(protect(loss))(model, *data)
        updates, state = optimizer.update(gradient, state)
        return eqx.apply_updates(model, updates), state

    model = eqx.nn.MLP(2, "scalar", 6, 2, jax.nn.silu, key=jax.random.key(0))
    optimizer = optax.adam(0.01)
    state = optimizer.init(eqx.filter(model, eqx.is_array))
    for _ in range(STEPS):
        model, state = step(model, state, *_regression(is_dirty, 2))
    return eqx.filter(model, eqx.is_array)


def _bayesian_regression(inputs, targets):
    import numpyro
    from numpyro.distributions import HalfNormal, Normal

    slopes = numpyro.sample("slopes", Normal(0, 1).expand([2]).to_event())
    noise = numpyro.sample("noise", HalfNormal(1))
    with numpyro.handlers.mask(mask=KEEP):
        numpyro.sample("y", Normal(inputs @ slopes, noise, validate_args=False), obs=targets)


def numpyro_svi(protect, is_dirty):
    import numpyro
    from numpyro.distributions import Delta, Normal
    from numpyro.infer import SVI, Trace_ELBO

    def guide(*_):
        numpyro.sample("slopes", Normal(numpyro.param("mean", jnp.zeros(2)), 0.1).to_event())
        numpyro.sample("noise", Delta(jnp.exp(numpyro.param("log noise", 0.0))))

    elbo = Trace_ELBO()
    elbo.loss = protect(elbo.loss)
    svi = SVI(_bayesian_regression, guide, numpyro.optim.Adam(0.05), elbo)
    return svi.run(jax.random.key(0), STEPS, *_regression(is_dirty, 2), progress_bar=False).params


def numpyro_hmc(protect, is_dirty):
    """It returns its draws. A chain whose gradient is NaN never moves, and that counts as NaN."""
    from numpyro.infer import HMC, MCMC
    from numpyro.infer.util import potential_energy

    def potential(params):
        return potential_energy(_bayesian_regression, _regression(is_dirty, 2), {}, params)

    options = {"step_size": 0.05, "trajectory_length": 0.2, "adapt_step_size": False}
    kernel = HMC(potential_fn=protect(potential), **options)
    mcmc = MCMC(kernel, num_warmup=0, num_samples=STEPS, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params={"slopes": jnp.zeros(2), "noise": jnp.zeros(())})
    return jax.tree.map(lambda it: jnp.where(it.any(), it, np.nan), mcmc.get_samples())


#: With the libraries that each needs besides JAX.
PROGRAMS = {
    force_field: [],
    recurrent_network: [],
    hidden_markov_model: [],
    flax_linen: ["flax", "optax"],
    flax_nnx: ["flax", "optax"],
    equinox: ["equinox", "optax"],
    numpyro_svi: ["numpyro"],
    numpyro_hmc: ["numpyro"],
}


def check(program):
    assert not is_finite(program(lambda it: it, True))
    assert_close(program(nonan.jax.protect, True), program(lambda it: it, False), 1e-3, 1e-4)
