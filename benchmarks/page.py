"""Results as Markdown. With PUBLISH=1 they also replace their blocks in docs/performance.md."""

import os
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(__file__).parents[1] / "build" / "bench"
PUBLISHING = os.environ.get("PUBLISH") == "1"


def table(header, rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def publish(name, markdown):
    """Print a result, and fill the page from <!-- name --> to <!-- /name --> if it has those."""
    print(markdown, end="\n\n", flush=True)
    page, start, end = DOCS / "performance.md", f"<!-- {name} -->", f"<!-- /{name} -->"
    if PUBLISHING and start in page.read_text():
        before, _, after = re.split(f"{start}|{end}", page.read_text())
        page.write_text(f"{before}{start}\n{without_targets(markdown)}\n{end}{after}")


def without_targets(markdown):
    """The figures alone: with no marks on misses, and no last column or row of targets."""
    lines = re.sub(r"\*\*([^*]+)\*\* \(miss\)", r"\1", markdown).splitlines()
    if lines[0].endswith("| Target |"):
        lines = [re.sub(r"[^|]*\|$", "", line) for line in lines]
    return "\n".join(line for line in lines if not line.startswith("| target |"))
