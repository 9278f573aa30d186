"""Times several calls side by side."""

import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]

BATCH_SECONDS = 0.002


#: For each call of each race, the range of the middle half of its turns over their median.
spreads: list[float] = []
#: Each case that fell short of its aim, that aim, and its figure. They stay out of the manual.
misses: list[list[str]] = []


def race(calls: Mapping[str, Call], rounds: int = 25, patience: float = 3.0) -> dict[str, float]:
    """Return the median of the seconds that each call takes.

    The calls take turns, so that a change in the machine's speed touches them alike, and in a new
    order each round, since each inherits the caches of the one before. A turn is a warm-up and a
    timed batch. A call more than `patience` times slower than the second fastest stops after five
    rounds, or after three if it takes over a tenth of a second.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(0)
    for turn in range(rounds):
        best = {name: min(taken, default=math.inf) for name, taken in times.items()}
        runner_up = sorted(best.values())[:2][-1]
        for name, call in order.sample(list(calls.items()), len(calls)):
            far_behind = best[name] > patience * runner_up
            if not (far_behind and turn >= (3 if best[name] > 0.1 else 5)):
                _wait_until_idle()
                times[name].append(_time_batch(call))
    for taken in (it for it in times.values() if len(it) == rounds):
        low, middle, high = statistics.quantiles(taken, method="inclusive")
        spreads.append((high - low) / middle)
    return {name: statistics.median(taken) for name, taken in times.items()}


def spread() -> str:
    """How steady the races so far were."""
    deciles = statistics.quantiles(spreads, n=10, method="inclusive")
    return (
        f"The middle half of a contender's turns spanned {deciles[4]:.0%} of their median "
        f"typically, and over {deciles[8]:.0%} for one contender in ten."
    )


def _time_batch(call: Call) -> float:
    warm_up = _time(call, 1)
    if warm_up > 0.1:
        return warm_up
    count = max(1, int(BATCH_SECONDS / warm_up))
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
    for _ in range(250):
        before = time.process_time()
        time.sleep(0.002)
        if time.process_time() - before < 0.0005:
            return


def progress(done: int, total: int, what: str) -> None:
    print(f"[{done}/{total}] {what}", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds > 1e-3 else f"{seconds * 1e6:.1f} µs"


def speedup(case: str, value: float, *, aim: float) -> str:
    """A cell for nonan's speed over another's, which is bold for a loss."""
    if value < aim:
        misses.append([case, f"{aim:.2f}× or more", f"{value:.2f}×"])
    return f"**{value:.2f}×**" if round(value, 2) < 1 else f"{value:.2f}×"


def cost(case: str, value: float, *, aim: float) -> str:
    """A cell for a ratio of which less is better."""
    if round(value, 2) > aim:
        misses.append([case, f"{aim:.2f}× or less", f"{value:.2f}×"])
    return f"{value:.2f}×"


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
