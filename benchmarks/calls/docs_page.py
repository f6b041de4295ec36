"""The CPU time that Chromium's main thread spends on /docs, with an empty cache.

python -m benchmarks.calls.docs_page [RUNS]
"""

import shutil
import statistics
import sys

from playwright.sync_api import sync_playwright

from benchmarks.limits.load import MIB, serve
from benchmarks.page import publish, table

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def visit(browser, url):
    """Seconds until the page is idle with the ops listed, and then to open one of them."""
    with browser.new_context() as context:
        page = context.new_page()
        session = context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def seconds_until(selector):
            page.wait_for_selector(selector, timeout=120_000)
            page.evaluate("new Promise(requestIdleCallback)")
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        page.goto(f"{url}/docs")
        loaded = seconds_until('[data-path="/v1/run"]')
        page.click('[data-path="/v1/ops/digamma/forward"]')
        return loaded, seconds_until(".opblock.is-open .responses-table") - loaded


def main(runs):
    with serve(256 * MIB) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        visits = [visit(browser, server.url) for _ in range(runs)]
    medians = [f"{statistics.median(each):.2f} s" for each in zip(*visits, strict=True)]
    publish("docs-page", table(["Loading /docs", "Opening an op"], [medians]))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
