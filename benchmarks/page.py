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
    """The page marks the block with <!-- name --> and <!-- /name -->."""
    print(markdown, end="\n\n", flush=True)
    if PUBLISHING:
        page, start, end = DOCS / "performance.md", f"<!-- {name} -->", f"<!-- /{name} -->"
        before, _, after = re.split(f"{start}|{end}", page.read_text())
        page.write_text(f"{before}{start}\n{markdown}\n{end}{after}")
