"""Cases of indexing and joining, which every back end must do as NumPy does."""

import numpy as np

INTEGERS = ["int64", "int32", "int8", "uint8", "uint64"]


def numbered(shape, dtype="float64"):
    return (np.arange(np.prod(shape, dtype=int)) % 101 + 1).reshape(shape).astype(dtype)


def random_key(rng, dtypes=INTEGERS):
    """A shape, and a key for it with at least one array or list."""
    shape = tuple(rng.integers(1, 6, rng.integers(1, 5)).tolist())
    common = rng.integers(rng.random() > 0.05, 5, rng.integers(0, 4))

    def array(n):
        own = [it if rng.random() < 0.7 else 1 for it in common[rng.integers(len(common) + 1) :]]
        dtype = np.dtype(rng.choice(dtypes))
        index = np.asarray(rng.integers(0 if dtype.kind == "u" else -n, n, own), dtype)
        return index.tolist() if own and index.size and rng.random() < 0.2 else index

    def basic(n):
        ends = (None if rng.random() < 0.7 else int(rng.integers(-n, n + 1)) for _ in range(2))
        part = slice(*ends, int(rng.choice([1, 1, 2, -1])))
        return int(rng.integers(-n, n)) if rng.random() < 0.3 else part

    chosen = rng.integers(len(shape))
    key = [
        (array if at == chosen or rng.random() < 0.3 else basic)(n) for at, n in enumerate(shape)
    ]
    if rng.random() < 0.4:
        start = rng.integers(chosen + 1)
        key[start : rng.integers(start, chosen + 1)] = [...]
    else:
        del key[rng.integers(chosen, len(shape)) + 1 :]
    for _ in range(rng.integers(3)):
        key.insert(rng.integers(len(key) + 1), None)
    return shape, tuple(key)


def with_arrays_as_arguments(key):
    """A body that takes `x` and then the arrays of the key, and those."""

    def body(x, *arrays):
        given = iter(arrays)
        return x[tuple(next(given) if isinstance(it, np.ndarray) else it for it in key)]

    return body, [it for it in key if isinstance(it, np.ndarray)]


X, I = numbered((4, 5)), np.array([[3, -1, 3], [0, 3, -4], [1, 1, 2], [2, 0, 0]])  # noqa: E741

#: Of `X` and `I`. JAX has each function too, which `xp` may then be.
BODIES = {
    "rows": lambda xp, x, i: x[i],
    "columns": lambda xp, x, i: x[::-1, i[0]],
    "pairs": lambda xp, x, i: x[i[:, :1], i[1]],
    "apart": lambda xp, x, i: x[i[0], None, 2],
    "an element": lambda xp, x, i: x[i[0, 0], i[0, 1]],
    "twice": lambda xp, x, i: x[i[i[0], 0]][:, i[1]],
    "take": lambda xp, x, i: xp.take(x, i * 4),
    "take, wrapped": lambda xp, x, i: x.take(i * 7, 1, mode="wrap"),
    "take, clipped": lambda xp, x, i: xp.take(x, i * 2, axis=-2, mode="clip"),
    "along": lambda xp, x, i: xp.take_along_axis(x, i, 1),
    "along, of one row": lambda xp, x, i: xp.take_along_axis(x[:1], i, axis=-1),
    "along, by one column": lambda xp, x, i: xp.take_along_axis(x, i[:, :1], axis=0),
    "along, flat": lambda xp, x, i: xp.take_along_axis(x, i[0], axis=None),
    "concatenate": lambda xp, x, i: xp.concatenate([x, i, x[:, :0], x[:, 1:3] * 2], axis=-1),
    "concatenate, flat": lambda xp, x, i: xp.concatenate((np.ones(2), x.T, x.sum()), axis=None),
    "stack": lambda xp, x, i: xp.stack([x, x * x, x], 1),
    "stack of scalars": lambda xp, x, i: xp.stack([x.sum(), 2.0, x[1, 1]]),
    "pad": lambda xp, x, i: xp.pad(x, ((1, 0), (2, 3)), constant_values=((7, 8), (9, -1))),
    "pad with a value": lambda xp, x, i: xp.pad(x, 1, constant_values=x[0, 1]),
    **{
        f"pad, {mode}": lambda xp, x, i, mode=mode: xp.pad(x, (2, 9), mode)
        for mode in ("edge", "reflect", "symmetric", "wrap")
    },
    "broadcast": lambda xp, x, i: xp.broadcast_to(x[:, None, :1], (2, 4, 3, 5))[:, i[0]],
}

#: What only NumPy's own functions are asked.
CORNERS = [
    lambda x, i: x[[]],
    lambda x, i: x[:0][i[:0]],
    lambda x, i: x[(0, 1), range(2)],
    lambda x, i: x[i[0, 0], 1, ...],
    lambda x, i: x[0, 0].take(i[1, :1]),
    lambda x, i: np.take(a=x, indices=3),
    lambda x, i: x.take(i > 0, 0, None, "raise"),
    lambda x, i: x.take([], 1),
    lambda x, i: np.take_along_axis(X, indices=i, axis=1),
    lambda x, i: np.concatenate(x),
    lambda x, i: np.concatenate([x[:0], x[:0]], 1),
    lambda x, i: np.concatenate([x.astype("float32"), 0.5], None),
    lambda x, i: np.concatenate([[[1, 2, 3]], i], dtype="float32"),
    lambda x, i: np.stack(arrays=[x, x], axis=-1, dtype=int, casting="unsafe"),
    lambda x, i: np.pad(x, 0),
    lambda x, i: np.pad(x[0, 0], 2),
    lambda x, i: np.pad(x[:0], [[1], [2]], constant_values=[[3], [4]]),
    lambda x, i: np.pad(array=i, pad_width=1, constant_values=2.5),
    lambda x, i: np.pad(x.astype("uint8"), 1, constant_values=-1),
    lambda x, i: np.broadcast_to(x.sum(), 3),
    lambda x, i: np.broadcast_to(x, (0, 4, 5)),
    lambda x, i: np.broadcast_to(x, (3, 4, 5)).reshape(12, 5).sum(0),
]

MISTAKES = [
    lambda x, i: x[i + 1],
    lambda x, i: x[0, i - 2],
    lambda x, i: x[i, i + 2],
    lambda x, i: x[[4]],
    lambda x, i: x[i * 2**32],
    lambda x, i: x[:0][i],
    lambda x, i: x[i, i, i],
    lambda x, i: x[i, 5],
    lambda x, i: x[..., i, ...],
    lambda x, i: x[i[0], i[:, 0]],
    lambda x, i: x[x],
    lambda x, i: x[1.5],
    lambda x, i: x["a"],
    lambda x, i: x.take(20),
    lambda x, i: x.take(x),
    lambda x, i: x.take(i, 2),
    lambda x, i: x.take(i, mode="fill"),
    lambda x, i: x[:0].take(i, 0, mode="wrap"),
    lambda x, i: np.take_along_axis(x, i + 2, 1),
    lambda x, i: np.take_along_axis(x, i, 0),
    lambda x, i: np.take_along_axis(x, i[0], 0),
    lambda x, i: np.take_along_axis(x, x, 0),
    lambda x, i: np.concatenate([x, i]),
    lambda x, i: np.concatenate([x, x[0]], 1),
    lambda x, i: np.concatenate([x, x], 2),
    lambda x, i: np.concatenate([x[0, 0], x[0, 0]]),
    lambda x, i: np.concatenate([x, x], dtype=int),
    lambda x, i: np.concatenate([x, i], 1, casting="no"),
    lambda x, i: np.stack([x, i]),
    lambda x, i: np.stack([x, x], 3),
    lambda x, i: np.pad(x, -1),
    lambda x, i: np.pad(x, 1.0),
    lambda x, i: np.pad(x, (1, 2, 3)),
    lambda x, i: np.pad(x, 1, "mirror"),
    lambda x, i: np.pad(x, 1, "edge", constant_values=1),
    lambda x, i: np.pad(x[:0], 1, "edge"),
    lambda x, i: np.pad(i, 1, constant_values=np.nan),
    lambda x, i: np.broadcast_to(x, (4, 4)),
]


def error_of(body):
    """The class of NumPy's."""
    try:
        body(X, I)
    except Exception as error:
        return type(error)
    raise AssertionError("NumPy takes it")


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
