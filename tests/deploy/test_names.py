"""A saved name passes whole through the shipped nginx block, which decodes each path."""

import ssl
from urllib.parse import quote

import httpx
import pytest

from support import gateways


@pytest.mark.slow
def test_names_pass_through_nginx():
    with gateways.nginx() as (server, ca_file):
        headers = {"authorization": f"Bearer {gateways.KEY}"}
        trust = ssl.create_default_context(cafile=ca_file)
        with httpx.Client(headers=headers, verify=trust, trust_env=False) as http:
            for name in "shared/runs/1", "a b+c", "50%25", "why?#", "prix d'été":
                reply = http.put(f"{server.url}/v1/data/{quote(name)}", json={"data": [1]})
                assert reply.json()["name"] == name
