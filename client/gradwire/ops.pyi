# Written by `make stubs` from the records in _core/ops. Do not edit.
# fmt: off

from typing import Any

from ._client.methods import Methods

_tracer: Methods[Any]

digamma = _tracer.digamma
erfinv = _tracer.erfinv
logsumexp = _tracer.logsumexp
diag = _tracer.diag
cumprod = _tracer.cumprod
add = _tracer.add
subtract = _tracer.subtract
multiply = _tracer.multiply
divide = _tracer.divide
pow = _tracer.pow
maximum = _tracer.maximum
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
polygamma = _tracer.polygamma
sum = _tracer.sum
mean = _tracer.mean
softmax = _tracer.softmax
cumsum = _tracer.cumsum
matmul = _tracer.matmul
take = _tracer.take
reshape = _tracer.reshape
unsqueeze = _tracer.unsqueeze
transpose = _tracer.transpose
cast = _tracer.cast
stop_gradient = _tracer.stop_gradient
slice = _tracer.slice
digamma_grad = _tracer.digamma_grad
erfinv_grad = _tracer.erfinv_grad
logsumexp_grad = _tracer.logsumexp_grad
diag_grad = _tracer.diag_grad
cumprod_grad = _tracer.cumprod_grad
