from ..primitives.products import matmul
from ..record import Op, X, Y
from ..shapes import REALS

Op(
    name="matmul",
    summary="The matrix product, batched as in NumPy.",
    formula="out[…, i, j] = Σ x[…, i, k] y[…, k, j]",
    dtypes=REALS,
    example={"x": [[1.0, 2.0], [3.0, 4.0]], "y": [2.0, 0.5]},
    inputs=(X, Y),
    expand=matmul,
)
