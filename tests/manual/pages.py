"""These functions read the manual, so that the tests take what is promised from the pages themselves.

Each of them fails if it finds nothing. A page that is reworded can therefore never leave a test with an
empty list to check.
"""

import re

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The results name the benchmarks' options, which are promised to nobody.
MANUAL = [page for page in PAGES if page.name != "results.md"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, languages=("sh", "python")):
    """Return the language and the text of each of a page's code blocks in these languages."""
    return [(language, text) for language, text in FENCED.findall(page.read_text()) if language in languages]


def spans(text):
    """Return what stands between backticks in a text, outside its code blocks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", FENCED.sub("", text))]


def mentions(pattern):
    """Return the distinct matches of a regex in the whole manual, sorted."""
    found = {match for page in MANUAL for match in re.findall(pattern, page.read_text())}
    assert found, f"nothing in the manual matches {pattern}"
    return sorted(found)


def table(*headings):
    """Return the rows, as lists of cells, of the one table whose first columns have these headings."""
    start = re.escape(f"| {' | '.join(headings)} |")
    bodies = mentions(rf"(?m)^{start}.*\n\|[-|]+\n((?:\|.*\n)+)")
    assert len(bodies) == 1, f"{len(bodies)} tables have the headings {headings}"
    return [line.strip("| ").split(" | ") for line in bodies[0].splitlines()]


def names(*headings):
    """Return the names, in backticks, in the first column of the table that has these headings."""
    found = [name for row in table(*headings) for name in spans(row[0])]
    assert found, f"the table with the headings {headings} has no names"
    return found


def missing_json_keys(command, document):
    """Return the keys that the reference promises for `COMMAND --json`, and that `document` lacks.

    A row has clauses, parted by semicolons. In "`a`, and `b`: `c`, `d`", the keys `a` and `b` are the
    document's, and `c` and `d` are in `b`. If `b` is null or empty they cannot be seen, and count as missing.
    """
    rows = table("command", "with `--json`, one document holding")
    (description,) = (row[1] for row in rows if spans(row[0]) == [command])
    missing = []
    for clause in description.split(";"):
        head, *tail = re.split(r": | with | also has ", clause, maxsplit=1)
        outer_keys = spans(head)
        assert outer_keys, f"no key in {clause!r}"
        missing += [key for key in outer_keys if key not in document]
        parents = outer_keys if ", each " in head else outer_keys[-1:]
        for parent in parents:
            items = document.get(parent) or {}
            if isinstance(items, dict):
                items = [items]
            for key in spans("".join(tail)):
                if not all(key in item for item in items):
                    missing.append(f"{parent}.{key}")
    return missing


def missing_metrics(rows, exposition):
    """Return the metrics in these rows of a table that a /metrics page lacks, or shows without a label."""
    missing = []
    for row in rows:
        for shown in spans(row[0]):
            name, _, labels = shown.rstrip("}").partition("{")
            sample = re.search(rf"^rlsched_{name}(_count)?[ {{].*", exposition, re.MULTILINE)
            wanted = re.findall(r"\w+", labels)
            if row[1].startswith("by "):
                wanted += spans(row[1])
            if not sample or not all(f'{label}="' in sample[0] for label in wanted):
                missing.append(shown)
    return missing
