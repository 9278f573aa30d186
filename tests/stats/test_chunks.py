"""A reduction of lazy dask chunks reads each once, and holds only a few."""

import weakref

import nonan
import numpy as np
import pytest

da = pytest.importorskip("dask.array")

REDUCTIONS = {
    "sum": nonan.weighted_sum,
    "mean": nonan.weighted_mean,
    "variance": lambda x, w: nonan.weighted_var(x, w, ddof=1, fill=7),
    "reliability": lambda x, w: nonan.weighted_std(x, w, ddof=1, reliability=True),
    "complex": lambda x, w: nonan.weighted_std(x * 1j + w, w),
    "complex weights": lambda x, w: nonan.weighted_mean(x, w * 1j + x),
    "cross-entropy": nonan.cross_entropy,
    "logsumexp": lambda x, w: nonan.logsumexp(x),
    "weighted logsumexp": nonan.logsumexp,
    "fused": nonan.fuse(lambda x, w: nonan.weighted_mean(x * x, w > 0.5) + (x * w).mean()),
}


@pytest.mark.parametrize("reduction", REDUCTIONS.values(), ids=REDUCTIONS)
def test_one_read_and_a_few_chunks(reduction):
    whole, reads, live, most = np.random.default_rng(0).random((2, 100, 50)), [], set(), []

    def lazy(which):
        def read(block_id):
            chunk, name = whole[which, block_id[0]].copy(), (which, *block_id)
            reads.append(name)
            live.add(name)
            most.append(len(live))
            weakref.finalize(chunk, live.discard, name)
            return chunk

        return da.map_blocks(read, chunks=((50,) * 100,), meta=np.empty(0))

    found = reduction(lazy(0), lazy(1)).compute(scheduler="synchronous")
    assert found == pytest.approx(reduction(*whole.reshape(2, -1)), 1e-14)
    assert len(reads) == len(set(reads))
    assert max(most) <= 16


@pytest.mark.parametrize("light", [slice(8), slice(8, None)])
@pytest.mark.parametrize("weight", [1e-60, 3e-60, 3e-70, 6e-70])
def test_groups_merge_about_their_heaviest_part_at_each_level_of_the_tree(light, weight):
    (x, y), w, by = np.random.default_rng(0).normal(size=(2, 16)), np.full(16, 0.25), [0] * 16
    x[light], y[light], w[light] = 1e30, -1e30, weight
    lazy = da.from_array(x, 1)
    assert nonan.weighted_var(lazy, w, by=by).compute() == pytest.approx(
        [nonan.weighted_var(x, w)], 1e-14
    )
    assert nonan.weighted_cov(lazy, y, w, by=by).compute() == pytest.approx(
        [nonan.weighted_cov(x, y, w)], 1e-14
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("count", [2, 3, 12])
def test_infinities_in_many_chunks_add_up_to_infinity(count, dtype):
    lazy = da.from_array(np.full(count, np.inf, dtype), 1)
    for reduction in nonan.weighted_sum, nonan.weighted_mean, nonan.fuse(lambda x: x.sum()):
        assert reduction(lazy).compute() == np.inf
