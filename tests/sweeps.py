"""Which cases of a test marked `sweep` run under `--sample`, as in `make test`."""

from collections import Counter, defaultdict
from zlib import crc32

#: The back ends that compile or schedule each case anew, as they appear in its id.
SLOW_HOSTS = "gpu", "jax", "in_jax", "dask", "fused on dask"


def left_out(items):
    sweeps = defaultdict(dict)
    for item in items:
        if item.get_closest_marker("sweep"):
            sweeps[item.parent, item.originalname][item.callspec.id] = item
    dropped = set()
    for cases in sweeps.values():
        marker = next(iter(cases.values())).get_closest_marker("sweep")
        kept = sample(cases, *marker.args, **marker.kwargs)
        dropped |= {item for name, item in cases.items() if name not in kept}
    return dropped


def sample(ids, one_in, *, only_slow_hosts=False):
    """One in so many ids, rounded up, for each slow back end and for the rest."""
    groups = defaultdict(list)
    for name in ids:
        groups[next((it for it in name.split("-") if it in SLOW_HOSTS), None)].append(name)
    whole = groups.pop(None, []) if only_slow_hosts else []
    return {*whole, *(it for group in groups.values() for it in _spread(group, one_in))}


def _spread(ids, one_in):
    """Each next id is the one whose parts, the values of its parameters, were least often taken."""
    # A checksum breaks ties all over the grid, and in the same way on every machine.
    left, taken = sorted(ids, key=lambda it: crc32(it.encode())), Counter()
    for _ in ids[::one_in]:
        best = min(left, key=lambda it: sum(taken[part] for part in enumerate(it.split("-"))))
        left.remove(best)
        taken.update(enumerate(best.split("-")))
        yield best
