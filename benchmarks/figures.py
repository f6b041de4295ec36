"""Numbers as the tables show them."""


def digits(number):
    """Three of them, but never an exponent for a large number."""
    return f"{number:.3g}" if number < 100 else f"{number:.0f}"


def at_least(target, ratio):
    return _marked(ratio, ratio >= target)


def at_most(target, ratio):
    return _marked(ratio, ratio <= target)


def _marked(ratio, met):
    return f"{ratio:.2f}" if met else f"**{ratio:.2f}** (miss)"
