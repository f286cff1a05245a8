"""Reading a report: as a tree, and as a browser lays it out."""

import json
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from tests.browser import chromium

# The report may run no script, so this page frames it and measures it from outside.
FRAME = """<!doctype html><pre></pre><iframe src="report.html" width="{width}" height="800" onload="
const page = this.contentDocument;
page.querySelectorAll('details').forEach(details => details.open = true);
const all = selector => [...page.querySelectorAll(selector)];
document.querySelector('pre').textContent = JSON.stringify({{
  text: page.body.innerText,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  pictures: all('img').map(image => image.naturalWidth),
  curves: all('polyline').map(line => line.getTotalLength()),
  answer: all('#warnings, #answer table, #answer figure').map(node => node.getBoundingClientRect().bottom),
  hidden: all('.wide:has(.scores)').map(table => table.scrollWidth - table.clientWidth),
  plots: all('.scores .plot').map(cell => cell.getBoundingClientRect().right),
  scripts: all('script, [onerror]').length,
  fetched: this.contentWindow.performance.getEntriesByType('resource').length,
}})"></iframe>"""


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag in ("img", "meta"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def parse(html):
    parser = _Parser()
    parser.feed(html)
    return parser.tree.close()


def read_page(folder):
    return parse((folder / "report.html").read_text(encoding="utf-8"))


def part(page, name):
    return page.find(f".//*[@id='{name}']")


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def in_browser(report, folder, width=1280):
    """What headless Chromium makes of the page, alone in a folder."""
    shutil.copy(report, folder / "report.html")
    (folder / "frame.html").write_text(FRAME.format(width=width))
    line = chromium(
        folder / "profile", "--allow-file-access-from-files", "--dump-dom", (folder / "frame.html").as_uri()
    )
    done = subprocess.run(line, capture_output=True, encoding="utf-8", check=True)
    return json.loads(parse(done.stdout).find(".//pre").text)
