"""The paths that have their own forms of key and of error, though they share no prefix."""

UM_BRIDGE = frozenset(
    (
        "/Info",
        "/ModelInfo",
        "/InputSizes",
        "/OutputSizes",
        "/Evaluate",
        "/Gradient",
        "/ApplyJacobian",
        "/ApplyHessian",
    )
)
