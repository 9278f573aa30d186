"""Batches of submitted work, the cost of a dispatch, and the pool."""

import time

import nonan
import numpy as np
import pytest
from gpu.support import counting
from nonan.gpu import _device, _execute, asarray, empty, ones, synchronize, zeros
from nonan.testing import assert_same_bits

GIB = 1 << 30


@pytest.fixture
def driver(adapter):
    return _device.current().driver


def eventually(condition):
    """pytest's timeout ends it otherwise."""
    while not condition():
        time.sleep(0.01)


def submissions_for(driver, call):
    synchronize()
    before = driver.submissions()
    call()
    synchronize()
    return driver.submissions() - before


def test_a_lone_op_starts_without_a_wait(driver):
    x = ones(4)
    synchronize()
    before = driver.submissions()
    x += 1
    eventually(lambda: driver.submissions() > before)


def test_ops_share_submissions_while_the_device_is_busy(driver, adapter):
    x = ones(1 << (16 if adapter.is_software else 23), "float32")
    x += x
    assert submissions_for(driver, lambda: [np.add(x, x, out=x) for _ in range(1000)]) < 250


def test_costly_dispatches_do_not(driver, monkeypatch):
    x, queue = ones(1 << 16, "float32"), _execute.queue

    def queue_as_costly(device, some, *rest):
        queue(device, [it._replace(cost=device.limits.cost // 2 + 1) for it in some], *rest)

    monkeypatch.setattr(_execute, "queue", queue_as_costly)
    assert submissions_for(driver, lambda: [np.negative(x, out=x) for _ in range(100)]) == 100


def test_uploads_ops_and_reused_buffers_keep_their_order(adapter):
    """More calls than the backlog holds, and uploads of sizes that take each way."""
    total, sizes = zeros(3, "uint32"), np.random.default_rng(0).choice([3, 16_000, 17_000], 50)
    expected, kept = np.zeros(3, "uint32"), []
    for step in range(3000):
        host = np.full(sizes[step // 10 % 50] if step % 10 == 0 else 3, step, "uint32")
        total, expected = total * 3 + asarray(host)[-3:], expected * 3 + host[-3:]
        if step % 500 == 0:
            kept.append((total, expected))
    for got, right in *kept, (total, expected):
        assert_same_bits(got.numpy(), right)


def test_a_dispatch_is_capped_by_its_cost(limit, dispatches):
    limit(cost=1 << 30)
    x, counts = empty(1 << 20, "float64"), []
    for op in np.negative, np.sum, lambda x: nonan.xlogy(x, x), lambda x: x**x:
        dispatches.clear()
        op(x)
        assert max(it.cost for it in dispatches) <= 1 << 30
        counts.append(len(dispatches))
    cheap, summed, logarithm, power = counts
    assert cheap == 1 < summed
    assert 1 < logarithm < power


def test_an_op_cut_by_cost_gives_the_same(limit, shaders):
    x = asarray(counting((30, 70), "float32"))
    whole = [nonan.xlogy(x, x), x.sum(0)]
    limit(cost=100_000)
    shaders.clear()
    for got, expected in zip([nonan.xlogy(x, x), x.sum(0)], whole, strict=True):
        assert_same_bits(got.numpy(), expected.numpy())
    assert len(shaders) > 20


def test_large_buffers_are_pooled_until_the_device_is_idle(driver):
    try:
        large = empty(3 * GIB // 2, bool)
    except MemoryError:
        pytest.skip("the adapter has too little memory")
    ones(1).item()
    del large
    assert driver.pooled_bytes() >= 3 * GIB // 2
    again = empty(3 * GIB // 2, bool)
    assert driver.pooled_bytes() <= GIB
    del again
    eventually(lambda: driver.pooled_bytes() <= GIB)
