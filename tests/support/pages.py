"""Read an HTML report as it is written, and as a real browser builds it."""

import os
import shutil
import subprocess
from collections import Counter
from html.parser import HTMLParser

import pytest

MARKUP = '"><script>document.title="lost"</script></title></svg><img src=x>&amp;'
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class Page(HTMLParser):
    """A Page collects the tags, attribute names and texts of an HTML document."""

    def __init__(self, html):
        super().__init__()
        self.tags = Counter()
        self.attributes = set()
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] += 1
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data)


def written(path):
    return path.read_text()


def in_a_browser(path):
    if not BROWSER:
        pytest.skip("needs Chromium")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags.append(f"--user-data-dir={path.parent / 'browser'}")
    if os.getuid() == 0:
        flags.append("--no-sandbox")
    command = [BROWSER, *flags, "--dump-dom", path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
