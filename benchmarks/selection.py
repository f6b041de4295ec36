"""Words on the command line select the cases whose labels contain them all.

Such a run only prints, so that a part never replaces the whole.
"""

import json
import sys

from benchmarks import page, summary
from benchmarks.page import RESULTS

WORDS = sys.argv[1:]


def matches(case):
    return all(word in case.label for word in WORDS)


def selected(cases):
    if not any(map(matches, cases)):
        sys.exit("\n  ".join([f"No case matches {WORDS}. There are:", *(c.label for c in cases)]))
    return list(filter(matches, cases))


def report(name, *paragraphs):
    markdown = "\n\n".join(paragraphs)
    if WORDS:
        print(markdown, end="\n\n", flush=True)
    else:
        page.publish(name, markdown)


def note(*row):
    if not WORDS:
        summary.note(*row)


def save(name, results):
    """For plots.py."""
    if not WORDS:
        RESULTS.mkdir(parents=True, exist_ok=True)
        (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=1))
