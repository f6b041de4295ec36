"""/openapi.json describes what the server does."""

import re

from jsonschema import Draft202012Validator

from gradwire_service.api.routes import ROUTES


def test_every_example_in_openapi_works_and_fits_its_schemas(http):
    document = http.get("/openapi.json").json()

    def validate(value, content):
        Draft202012Validator({**document, **content["application/json"]["schema"]}).validate(value)

    posts = {path: item["post"] for path, item in document["paths"].items() if "post" in item}
    for op in http.get("/v1/ops").json()["ops"]:
        assert http.get(f"/v1/ops/{op['name']}").json() == op
        for route in ("forward", "shape", *(("grad", "jvp") if op["grad"] else ())):
            path = f"/v1/ops/{op['name']}/{route}"
            request = posts[path]["requestBody"]["content"]
            example = request["application/json"]["example"]
            validate(example, request)
            reply = http.post(path, json=example).raise_for_status()
            validate(reply.json(), posts[path]["responses"]["200"]["content"])


def test_openapi_has_every_route(http):
    pages = "/", "/docs", "/docs/{name}", "/openapi.json"
    served = {
        (route.method.lower(), route.path.replace(":path", ""))
        for route in ROUTES
        if route.path not in pages
    }
    paths = http.get("/openapi.json").json()["paths"]
    documented = {
        (method, re.sub(r"^/v1/ops/\w+/", "/v1/ops/{op}/", path))
        for path in paths
        for method in paths[path]
    }
    assert documented == served
