"""What the client and the server share. Nothing here does I/O.

The server imports only the names that are imported here.
"""

from .attributes import (
    BOOLEAN,
    INTEGER,
    INTEGER_LIST,
    REAL,
    REQUIRED,
    TEXT,
    Attribute,
    AttributeType,
    one_of,
)
from .dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEX,
    DTYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    UINT64,
    DType,
    is_float,
)
from .errors import (
    CallCancelledError,
    CallError,
    DamagedDataError,
    ForbiddenError,
    ForbiddenOriginError,
    GradwireError,
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    MalformedBodyError,
    MethodNotAllowedError,
    NotFoundError,
    OverloadedError,
    RequestTimeoutError,
    ServerError,
    StoreFullError,
    TimeLimitError,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
    UnknownProgramError,
    UnknownTensorError,
    brief,
)
from .fields import LISTS, MAX_FIELDS, NON_FINITE, nearest, unknown_field, whole
from .graph import (
    CONSTANT,
    ON_NODE,
    PARAMETER,
    RESULT,
    VIEW,
    WEAK_SCALAR,
    Graph,
    Node,
    alias,
    ancestry,
    apply,
    build,
    constant,
    digest_of,
    expand,
    fingerprint,
    full,
    label_of,
    number_of,
    parameter,
    postorder,
    substitute,
)
from .lists import MAX_RANK
from .masks import is_addition, summed
from .naming import origins, tracking_origins
from .ops import (
    ARRAY_STEPS,
    FORWARD_OPS,
    GRADIENTS,
    JVPS,
    OPS,
    STEPS,
    find_derived,
    find_op,
    is_taken,
    set_own_ops,
)
from .ops.layout import permutation
from .pairwise import most_stored, pairwise_among
from .primitives.elementwise.chain_rule import Mode
from .primitives.indexing import (
    SCATTER,
    Selection,
    common_shape,
    gather,
    indices_of,
    is_iota,
    is_small_update,
    last_writers,
    may_repeat,
    places_of,
    same_places,
    scatter,
    take,
)
from .primitives.joins import CONCATENATE, PAD, concatenate, pieces_of
from .primitives.layout import (
    CONVERT,
    Part,
    along,
    diagonal_length,
    permuted,
    positions,
    transposed,
)
from .primitives.segments import add_at
from .record import Input, Kind, Op, Primitive, Role
from .tensors import Level, LoD, Tensor, TensorSpec, bytes_of, size_of
from .transforms.autodiff import (
    DIFFERENTIABLE,
    check_differentiable,
    check_like,
    gradients,
    tangents,
)
from .transforms.batching import moved
from .transforms.bodies import Function, carry, holds
from .transforms.cond import BRANCH, branch
from .transforms.custom import CUSTOM_VJP
from .transforms.derivatives import CHECKPOINT, jvp, vjp
from .transforms.forms import FORMS
from .transforms.jacobian import jacobian
from .transforms.scan import scan_of
from .transforms.vmap import over_first_axis
from .transforms.while_loop import NO_REVERSE_MODE, REPEATS, WHILE, WHILE_TRANSPOSED
