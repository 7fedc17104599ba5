"""Time several pieces of work in turns, so that a change in the machine's speed affects all."""

import time
from collections.abc import Callable, Mapping
from statistics import median

Times = dict[str, list[float]]


def in_turns(work: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 1) -> Times:
    """Return each one's milliseconds per call, round by round."""
    times: Times = {name: [] for name in work}
    for _ in range(rounds):
        for name, call in work.items():
            started = time.perf_counter()
            for _ in range(repeats):
                call()
            times[name].append(1000 * (time.perf_counter() - started) / repeats)
    return times


def print_against(times: Times, ours: str) -> None:
    for name, own in times.items():
        ratios = [theirs / mine for theirs, mine in zip(own, times[ours], strict=True)]
        spread = f"{median(ratios):6.2f}×  (rounds {min(ratios):.2f} to {max(ratios):.2f})"
        print(f"  {name:34}{median(own):8.1f} ms{spread * (name != ours)}", flush=True)
