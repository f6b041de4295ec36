"""Timing that takes the contenders in turns, so that a noisy machine treats them alike."""

import statistics
import time


def medians(contenders, rounds, pause=0.02):
    """Milliseconds for each, after one call to warm it. The pause lets spinning threads stop."""
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for contender, taken in zip(contenders, times, strict=True):
            if pause:
                time.sleep(pause)
            started = time.perf_counter()
            contender()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken[1:]) * 1e3 for taken in times]
