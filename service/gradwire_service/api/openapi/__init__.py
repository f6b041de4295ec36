"""The OpenAPI document, written so that stock generators make a usable client of all of it.

It describes the plain way to make each call, and the server accepts more. What it avoids:

- A schema that holds itself with no object in between. openapi-python-client drops every operation
  that uses one.
- `default`. openapi-typescript makes such a field required, so defaults are in the descriptions.
- A union of replies, or a second media type. Callers would have to cast every result.
- An object with no `additionalProperties` and no properties, which TypeScript takes to be empty.
"""
