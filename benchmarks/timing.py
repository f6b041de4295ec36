"""Timing that takes the contenders in turns, so that a noisy machine treats them alike."""

import statistics
import time

LONG_CALL = 5  # pauses; such a call hides a cold start, and is not worth making twice


def _turn(contender, pause):
    settled = time.perf_counter() + pause
    while True:
        started = time.perf_counter()
        contender()
        took = time.perf_counter() - started
        if started >= settled or took > LONG_CALL * pause:
            return took


def medians(contenders, rounds, pause=0.02):
    """Milliseconds for each, after one round to warm it.

    A turn starts with `pause` seconds of untimed calls, while the last contender's threads stop
    spinning. Sleeping instead would let the cores and caches go cold, which slows short calls.
    """
    times = [[_turn(contender, pause) for contender in contenders] for _ in range(rounds + 1)]
    return [statistics.median(taken) * 1e3 for taken in zip(*times[1:], strict=True)]
