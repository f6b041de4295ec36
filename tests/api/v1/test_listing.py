"""Listing kept tensors, in pages or whole."""

import httpx
import msgpack
import pytest

from support.callers import metric
from support.forked import serve
from support.servers import wait_for


@pytest.fixture(scope="module")
def keyed():
    with serve(GRADWIRE_API_KEYS="one,two") as server:
        yield server


@pytest.fixture
def http(keyed):
    headers = {"authorization": "Bearer one"}
    with httpx.Client(base_url=keyed.url, headers=headers, timeout=120, trust_env=False) as client:
        yield client
        for page in pages(client, 1000):
            delete(client, page)


def keep(http, count, x=1):
    """The ids of as many copies of `x`."""
    names = [f"v{k}" for k in range(count)]
    steps = [{"op": "stop_gradient", "inputs": {"x": "x"}, "out": name} for name in names]
    reply = http.post("/v1/run", json={"inputs": {"x": x}, "steps": steps, "keep": names})
    return [each["id"] for each in reply.json()["outputs"].values()]


def delete(http, ids):
    assert not ids or http.delete(f"/v1/tensors/{','.join(ids)}").status_code == 204


def pages(http, limit):
    query = {"limit": limit}
    while query.get("after", "") is not None:
        page = http.get("/v1/tensors", params=query).json()
        yield [each["id"] for each in page["tensors"]]
        query["after"] = page["next"]


def test_pages_cover_the_callers_tensors_in_order(http):
    assert http.get("/v1/tensors?limit=3").json() == {"tensors": [], "next": None}
    ids = keep(http, 4)
    other = http.post("/v1/tensors", json=1, headers={"authorization": "Bearer two"})
    assert other.status_code == 200
    ids += keep(http, 5)
    assert list(pages(http, 4)) == [ids[:4], ids[4:8], ids[8:]]
    assert list(pages(http, 3)) == [ids[:3], ids[3:6], ids[6:]]
    assert list(pages(http, 10_000)) == [ids]
    assert [each["id"] for each in http.get("/v1/tensors").json()["tensors"]] == ids


def test_paging_is_stable_while_tensors_come_and_go(http):
    ids, listing = keep(http, 9), pages(http, 3)
    assert next(listing) == ids[:3]
    delete(http, ids[:4])  # the cursor's own tensor, and the next
    ids += keep(http, 1)
    assert list(listing) == [ids[4:7], ids[7:]]


def test_long_lods_cut_a_page_short(http):
    short, long = ({"data": [1], "lod": [[0] * count + [1]]} for count in (100_000, 300_000))
    ids = keep(http, 3, short) + keep(http, 1, long) + keep(http, 1)
    assert list(pages(http, 10)) == [ids[:2], ids[2:3], ids[3:4], ids[4:]]
    as_json = http.get("/v1/tensors").json()
    assert [each.get("lod") for each in as_json["tensors"]] == [
        *[short["lod"]] * 3,
        long["lod"],
        None,
    ]
    packed = http.get("/v1/tensors", headers={"accept": "application/msgpack"})
    assert msgpack.unpackb(packed.content) == as_json


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=10001", "limit=-1", "limit=", "after=x", "after=1e3", "page=2"]
)
def test_a_wrong_query_is_refused(http, query):
    problem = http.get(f"/v1/tensors?{query}").json()
    assert (problem["status"], problem["field"]) == (422, query.partition("=")[0])


def test_more_tensors_than_one_page_holds(http):
    ids = keep(http, 10_000) + keep(http, 1)
    assert list(pages(http, 10_000)) == [ids[:-1], ids[-1:]]
    assert [each["id"] for each in http.get("/v1/tensors").json()["tensors"]] == ids


def test_many_tensors_expire_together():
    with (
        serve("--tensor-idle-seconds=0.5") as server,
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http,
    ):
        assert len(keep(http, 3000)) == 3000
        wait_for(lambda: metric(server, "kept_tensors") == 0)
        assert metric(server, "kept_bytes") == 0
        assert list(pages(http, 10)) == [[]]
