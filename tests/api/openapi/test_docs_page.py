"""The /docs page, in headless Chromium."""

import json
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from gradwire._core import FORWARD_OPS
from support import gateways
from support.forked import serve
from support.servers import ROOT, environment, needs

expect.set_options(timeout=60_000)  # a call may have to compile its kernel


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(chromium, "Chromium on PATH")
    # No name resolves, so neither the page nor the browser can reach beyond the server.
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, server):
    """The page at /. It must ask nothing of another host, and report no error."""
    urls, errors = [], []
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        context.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.goto(server.url)
        yield page
    root = server.url.rstrip("/")
    assert f"{root}/openapi.json" in urls
    assert [url for url in urls if not url.startswith(f"{root}/")] == []
    assert errors == []


def try_out(page, path):
    """Sends the example as a reader would, and gives the reply that the page shows."""
    block = page.locator(".opblock", has=page.locator(f'[data-path="{path}"]'))
    block.locator(".opblock-summary-control").click()
    block.get_by_role("button", name="Try it out").click()
    block.get_by_role("button", name="Execute").click()
    reply = block.locator(".live-responses-table .response")
    expect(reply.locator(".response-col_status")).to_have_text("200")
    return json.loads(reply.locator(".highlight-code pre").inner_text())


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def test_the_root_leads_to_a_page_with_every_op(page, server):
    assert (page.url, page.title()) == (f"{server.url}/docs", "gradwire")
    expect(page.locator(".info .title")).to_contain_text("OAS 3.1")
    paths = page.locator("[data-path$='/forward']")
    five = "digamma", "erfinv", "logsumexp", "diag", "cumprod"
    expect(paths).to_have_text([f"/v1/ops/{name}/forward" for name in five])
    for group in {op.group for op in FORWARD_OPS} - {"main"}:
        page.locator(f'.opblock-tag[data-tag="{group}"]').click()
    for op in FORWARD_OPS:
        expect(page.locator(f'[data-path="/v1/ops/{op.name}/forward"]')).to_be_visible()


def test_try_it_out(page):
    assert try_out(page, "/v1/ops/cumprod/forward")["out"]["data"] == [2, 6, 24]
    assert try_out(page, "/v1/ops/cumprod/grad")["x_grad"]["data"] == [16, 10, 6]
    # Swagger UI makes this example from schemas that refer to others.
    expect(page.locator(".opblock.is-open .model-example").nth(1)).to_contain_text('"dtype"')
    expect(page.locator(".errors-wrapper")).to_have_count(0)
    page.locator('.opblock-tag[data-tag="server"]').click()
    assert try_out(page, "/v1/ops/{op}")["name"] == "diag"


def test_the_examples_at_the_top_run(page):
    def output(*command):
        return subprocess.check_output(command, env=environment(NO_PROXY="127.0.0.1"), text=True)

    needs(shutil.which("curl"), "curl")
    curl, python = (page.locator(id).inner_text() for id in ("#curl", "#python"))
    assert json.loads(output("sh", "-c", curl))["out"]["data"] == [2, 6, 24]
    assert output(sys.executable, "-c", python).strip() == python.rpartition("# ")[2]


def test_the_page_asks_for_a_key_before_it_shows_any_op(browser):
    ops = f"--ops={ROOT / 'tests/runtime/own_ops/served.py'}"
    with serve(ops, GRADWIRE_API_KEYS="a-key") as server, browser.new_context() as context:
        page = context.new_page()
        page.goto(server.url)
        enter_key(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("not one of this server's")
        assert "dirichlet_nll" not in page.content()
        enter_key(page, " a-key ")
        assert try_out(page, "/v1/ops/dirichlet_nll/forward")["out"]["shape"] == []
        assert page.url == f"{server.url}/docs"


class TestBehindNginx:
    """With a prefix, TLS, and a host that is not the server's."""

    @pytest.fixture
    def server(self):
        with gateways.nginx() as (server, _):
            server.url += "/"  # or nginx first redirects to this
            yield server

    def test_a_call_with_a_key(self, page, server):
        assert page.url == f"{server.url}docs"
        enter_key(page, gateways.KEY)
        expect(page.locator("#curl")).to_contain_text(f"{server.url}v1/ops/cumprod/forward")
        assert try_out(page, "/v1/ops/cumprod/forward")["out"]["data"] == [2, 6, 24]


class TestOwnOps:
    @pytest.fixture
    def server(self):
        with serve(f"--ops={ROOT / 'tests/runtime/own_ops/served.py'}") as server:
            yield server

    def test_a_docstring_stays_text(self, page):
        assert try_out(page, "/v1/ops/dirichlet_nll/forward")["out"]["shape"] == []
        block = page.locator(".opblock.is-open")
        expect(block).to_contain_text("The <b>negative</b> log-likelihood.")
        expect(block).to_contain_text("![b](http://127.0.0.1:9/b) </script> **c**")
        expect(block.locator(".renderedMarkdown").locator("img, a, strong")).to_have_count(0)
