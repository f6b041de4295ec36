"""The ops as functions, for traced functions and for RemoteTensors.

Each has the arguments of the client's method of that name.
"""

from typing import Any as _Any

from ._array.tracing import Application as _Application
from ._array.tracing import evaluate as _evaluate
from ._client.companions import Companions as _Companions


class _Tracer(_Companions[_Any]):
    def _apply(self, application: _Application) -> _Any:
        return _evaluate(application)


_tracer = _Tracer()

digamma = _tracer.digamma
erfinv = _tracer.erfinv
logsumexp = _tracer.logsumexp
diag = _tracer.diag
cumprod = _tracer.cumprod
digamma_grad = _tracer.digamma_grad
erfinv_grad = _tracer.erfinv_grad
logsumexp_grad = _tracer.logsumexp_grad
diag_grad = _tracer.diag_grad
cumprod_grad = _tracer.cumprod_grad
add = _tracer.add
subtract = _tracer.subtract
multiply = _tracer.multiply
divide = _tracer.divide
pow = _tracer.pow
maximum = _tracer.maximum
matmul = _tracer.matmul
negative = _tracer.negative
exp = _tracer.exp
expm1 = _tracer.expm1
log = _tracer.log
log1p = _tracer.log1p
sqrt = _tracer.sqrt
sigmoid = _tracer.sigmoid
softplus = _tracer.softplus
erf = _tracer.erf
lgamma = _tracer.lgamma
stop_gradient = _tracer.stop_gradient
polygamma = _tracer.polygamma
sum = _tracer.sum
mean = _tracer.mean
softmax = _tracer.softmax
cumsum = _tracer.cumsum
take = _tracer.take
reshape = _tracer.reshape
unsqueeze = _tracer.unsqueeze
transpose = _tracer.transpose
slice = _tracer.slice
cast = _tracer.cast
