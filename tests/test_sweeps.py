"""The sample that `make test` takes of a sweep."""

from sweeps import sample

HOSTS = "numpy", "torch", "gpu", "jax"
GRID = [f"{host}-{op}-{dtype}" for host in HOSTS for op in "abcdef" for dtype in ("f4", "f8", "c8")]


def test_it_has_each_value_of_each_parameter_whatever_the_order():
    kept = sample(GRID, 3)
    assert len(kept) == len(GRID) // 3 and kept == sample(GRID[::-1], 3)
    assert {part for it in kept for part in it.split("-")} == {*HOSTS, *"abcdef", "f4", "f8", "c8"}


def test_every_slow_host_keeps_a_case_and_the_others_may_keep_all():
    hosts = [it.partition("-")[0] for it in sample(GRID)]
    assert list(map(hosts.count, HOSTS)) == [18, 18, 3, 3]
