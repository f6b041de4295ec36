"""From a function of arrays to the server's program, with no server between them."""

from gradwire._array import trees
from gradwire._array.jit import _argument, _Signature
from gradwire._core import Tensor
from gradwire._wire import msgpack_format
from gradwire_service.runtime.reading.documents import read_program


def program_of(f, *args, fetches_all=False):
    """What the server makes of `jit(f)(*args)`. It never writes over an argument."""
    tree = args, None
    arguments = list(map(_argument, trees.flatten(tree)[0]))
    call = _Signature(f, (), ()).trace((), tree, arguments)[0]
    inputs = {name: Tensor(x.spec, x.data) for name, x in call.inputs(arguments).items()}
    document = {"inputs": inputs, **call.text}
    if fetches_all:
        document |= {"fetch": document["fetch"] + document["keep"], "keep": []}
    return read_program(
        msgpack_format.decode(memoryview(b"".join(msgpack_format.encode(document))))
    )
