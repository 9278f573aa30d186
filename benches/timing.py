"""Times several calls side by side."""

import sys
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]

BATCH_SECONDS = 0.004


def race(calls: Mapping[str, Call], rounds: int = 7, patience: float = 3.0) -> dict[str, float]:
    """Return the seconds that each call takes at its best.

    The calls take turns, so that a change in the machine's speed touches them alike. A turn is an
    untimed call and a timed batch. A call that takes over a quarter of a second, and is more than
    `patience` times slower than the second fastest, gets only one turn.
    """
    best = dict.fromkeys(calls, float("inf"))
    for turn in range(rounds):
        runner_up = sorted(best.values())[:2][-1]
        for name, call in calls.items():
            if turn == 0 or best[name] < max(0.25, patience * runner_up):
                _wait_until_idle()
                best[name] = min(best[name], _time_batch(call))
    return best


def _time_batch(call: Call) -> float:
    count = max(1, int(BATCH_SECONDS / _time(call, 1)))
    if count > 1:
        count = max(1, int(BATCH_SECONDS / _time(call, count)))
    return _time(call, count)


def _time(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def _wait_until_idle() -> None:
    """The last library's threads spin for a while, and would take cores from the next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def progress(done: int, total: int, what: str) -> None:
    print(f"[{done}/{total}] {what}", file=sys.stderr, flush=True)


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
