"""Which cases run under `--sample`, as in `make test`. `make fuzz` runs them all."""

from collections import Counter, defaultdict
from zlib import crc32

#: The back ends that compile or schedule each case anew, as they appear in its id.
SLOW_HOSTS = "gpu", "jax", "in_jax", "dask", "fused on dask"
#: Of a test that is not marked `sweep`, only those back ends are sampled: one case in so many.
ON_SLOW_HOSTS = 8


def left_out(items):
    dropped = {item for item in items if item.get_closest_marker("slow")}
    tests = defaultdict(dict)
    for item in items:
        if hasattr(item, "callspec") and item not in dropped:
            tests[item.parent, item.originalname][item.callspec.id] = item
    for cases in tests.values():
        marker = next(iter(cases.values())).get_closest_marker("sweep")
        kept = sample(cases, *marker.args) if marker else sample(cases)
        dropped |= {item for name, item in cases.items() if name not in kept}
    return dropped


def sample(ids, one_in=None):
    """One in so many ids, rounded up, for each slow back end and for the rest."""
    groups = defaultdict(list)
    for name in ids:
        groups[next((it for it in name.split("-") if it in SLOW_HOSTS), None)].append(name)
    whole = [] if one_in else groups.pop(None, [])
    samples = (_spread(group, one_in or ON_SLOW_HOSTS) for group in groups.values())
    return set(whole).union(*samples)


def _spread(ids, one_in):
    """Each next id is the one whose parts, the values of its parameters, were least often taken."""
    # A checksum breaks ties all over the grid, and in the same way on every machine.
    left, taken = sorted(ids, key=lambda it: crc32(it.encode())), Counter()
    for _ in ids[::one_in]:
        best = min(left, key=lambda it: sum(taken[part] for part in enumerate(it.split("-"))))
        left.remove(best)
        taken.update(enumerate(best.split("-")))
        yield best
