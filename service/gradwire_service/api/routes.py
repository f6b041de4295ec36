"""Every route, in one table that both the router and /openapi.json are made from.

A row has a method, a path, a handler and a description. The router tries the rows in order, so the
busiest come first.
"""

import re
from functools import partial

from gradwire._core import GRADIENTS, JVPS, Op

from ..runtime.reading import derivatives
from .openapi import docs
from .openapi import parameters as takes
from .openapi.notation import STRING, Schema, list_of, operation, ref
from .routing import EachOp, Handler, Route
from .umbridge import handlers as um
from .umbridge.requests import Request
from .v1 import data, ops, status, tensors, usage
from .v2 import handlers as v2

# Descriptions, by their headings on the docs page.
_programs, _tensors = partial(operation, "programs"), partial(operation, "tensors")
_data, _server = partial(operation, "saved data"), partial(operation, "server")
_inference = partial(operation, "open inference", error="InferenceError")
_um_bridge = partial(operation, "UM-Bridge", error="UmError")


def _model_routes(path: str, suffix: str, parameters: list[Schema]) -> list[Route]:
    """A model is at `path` both with and without its version. `suffix` keeps the names apart."""

    def about(name: str, summary: str, reply: str, request: Schema | None = None) -> Schema:
        return _inference(name + suffix, summary, ref(reply), parameters, request)

    return [
        Route("POST", f"{path}/infer", v2.infer,
              about("infer", "Apply an op.", "InferenceReply", takes.INFERENCE)),
        Route("GET", path, v2.model_metadata,
              about("model_metadata", "An op's inputs and outputs.", "ModelMetadata")),
        Route("GET", f"{path}/config", v2.model_configuration,
              about("model_config", "The same, in Triton's form.", "ModelConfig")),
        Route("GET", f"{path}/ready", v2.model_ready,
              about("model_ready", "Whether an op can be called.", "ModelReadiness")),
    ]  # fmt: skip


def _um_post(name: str, handle: Handler, summary: str, reply: str, fields: str = "") -> Route:
    id = "um" + re.sub("([A-Z])", r"_\1", name).lower()
    about = _um_bridge(id, summary, ref(reply), (), takes.um_bridge(fields.split()))
    return Route("POST", f"/{name}", handle, about)


def _with_results(route: str) -> Route:
    """OpenAPI spells it out for the five and the operator's ops. For all, it would be too long."""

    def record_of(op: Op) -> Op | None:
        if op.group not in ("main", "own") or op not in GRADIENTS:
            return None
        record = derivatives.with_results(route, GRADIENTS[op])
        has_clash = len(set(record.outputs)) < len(record.outputs)  # which the route refuses
        return None if has_clash else record

    path = f"/v1/ops/{{op}}/{route}"
    return Route("POST", path, partial(ops.with_results, route), EachOp(record_of))


ROUTES = [
    Route("POST", "/v1/ops/{op}/forward", ops.forward, EachOp(lambda op: op)),
    Route("POST", "/v1/run", ops.run,
          _programs("run", "Run a program.", ref("ProgramReply"), takes.RUN, takes.PROGRAM)),
    Route("POST", "/v1/ops/{op}/grad", partial(ops.derivative, GRADIENTS), EachOp(GRADIENTS.get)),
    Route("POST", "/v1/ops/{op}/jvp", partial(ops.derivative, JVPS), EachOp(JVPS.get)),
    Route("POST", "/v1/ops/{op}/shape", ops.shape, EachOp(lambda op: op, shapes_only=True)),
    *map(_with_results, derivatives.WITH_RESULTS),

    Route("POST", "/v1/tensors", tensors.put,
          _tensors("put", "Keep a tensor.", ref("Result"), takes.WRITING, takes.TENSOR)),
    Route("GET", "/v1/tensors", tensors.list_tensors,
          _tensors("list", "The caller's kept tensors.", ref("TensorPage"), takes.PAGE)),
    Route("DELETE", "/v1/tensors", tensors.delete_many,
          _tensors("delete_by_key", "Delete what a call, or a caller, has kept.", None,
                   takes.BY_KEY)),
    Route("GET", "/v1/tensors/{id}", tensors.fetch,
          _tensors("fetch", "A kept tensor's data.", ref("Result"), takes.BY_ID)),
    Route("DELETE", "/v1/tensors/{id}", tensors.delete,
          _tensors("delete", "Delete a kept tensor.", None, takes.BY_ID)),
    Route("POST", "/v1/tensors/{id}/renew", tensors.renew,
          _tensors("renew", "Put off a kept tensor's expiry.", None, takes.BY_ID)),

    Route("PUT", "/v1/data/{name:path}", data.save,
          _data("save", "Save a tensor under a name.", ref("Saved"), takes.BY_NAME, takes.TENSOR)),
    Route("GET", "/v1/data/{name:path}", data.fetch,
          _data("load", "A saved tensor's data.", ref("Result"), takes.BY_NAME)),
    Route("DELETE", "/v1/data/{name:path}", data.remove,
          _data("remove", "Remove a saved tensor.", None, takes.BY_NAME)),
    Route("GET", "/v1/data", data.list_data,
          _data("list_saved", "The names that can be loaded.", ref("SavedList"), takes.SAVED)),
    Route("PATCH", "/v1/data", data.hand_over,
          _data("hand_over", "Give one caller's data to another.", ref("Names"), takes.HEIR)),

    Route("GET", "/v1/usage", usage.usage,
          _server("usage", "What callers keep, have saved and are running.", ref("Usage"))),
    Route("DELETE", "/v1/calls/{request_id}", usage.stop_call,
          _server("stop_call", "Stop a running call.", None, [takes.REQUEST_ID])),
    Route("GET", "/v1/ops", status.list_ops,
          _server("list_ops", "The catalogue.", ref("Catalogue"))),
    Route("GET", "/v1/ops/{op}", status.describe_op,
          _server("describe_op", "One op of the catalogue.", ref("Op"), [takes.OP])),
    Route("GET", "/v1/info", status.info,
          _server("info", "The version, device and limits.", ref("Info"))),
    Route("GET", "/healthz", status.healthz,
          _server("healthz", "Whether the process works.", ref("Status"))),
    Route("GET", "/readyz", status.readyz,
          _server("readyz", "Whether it should be sent calls.", ref("Status"))),
    Route("GET", "/metrics", status.metrics,
          _server("metrics", "Prometheus metrics.", STRING, media_type="text/plain")),

    *_model_routes("/v2/models/{model}", "", [takes.MODEL]),
    *_model_routes("/v2/models/{model}/versions/{version}", "_by_version",
                   [takes.MODEL, takes.MODEL_VERSION]),
    Route("POST", "/v2/repository/index", v2.repository_index,
          _inference("repository_index", "Every model.", list_of(ref("IndexEntry")),
                     request=takes.INDEX)),
    Route("GET", "/v2", v2.server_metadata,
          _inference("server_metadata", "The server's version and extensions.",
                     ref("ServerMetadata"))),
    Route("GET", "/v2/health/live", v2.live,
          _inference("server_live", "Whether the process works.", ref("ServerHealth"))),
    Route("GET", "/v2/health/ready", v2.ready,
          _inference("server_ready", "Whether to send it calls.", ref("ServerHealth"))),

    Route("GET", "/Info", um.info, _um_bridge("um_info", "The models.", ref("UmInfo"))),
    _um_post("ModelInfo", um.model_info, "The operations that a model has.", "UmSupport"),
    _um_post("InputSizes", um.input_sizes, "The size of each input.", "UmInputSizes"),
    _um_post("OutputSizes", um.output_sizes, "The size of each result.", "UmOutputSizes"),
    _um_post("Evaluate", partial(um.operate, Request.evaluate, ""),
             "A model's results.", "UmResults", "input"),
    _um_post("Gradient", partial(um.operate, Request.gradient, "_grad"),
             "The gradient of sens·f.", "UmVector", "input outWrt inWrt sens"),
    _um_post("ApplyJacobian", partial(um.operate, Request.apply_jacobian, "_jvp"),
             "The Jacobian times vec.", "UmVector", "input outWrt inWrt vec"),
    _um_post("ApplyHessian", partial(um.operate, Request.apply_hessian, "_hvp"),
             "The Hessian of sens·f times vec.", "UmVector", "input outWrt inWrt1 inWrt2 sens vec"),

    Route("GET", "/", docs.to_page),
    Route("GET", "/docs", docs.page),
    Route("GET", "/docs/{name}", docs.asset),
]  # fmt: skip
ROUTES.append(Route("GET", "/openapi.json", docs.document_of(ROUTES)))
