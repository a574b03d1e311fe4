"""A real viewer on loopback, and a client that shows exactly what went over the wire."""

import http.client
import threading
from contextlib import closing, contextmanager
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from coldboot.web.server import ViewerServer
from support.processes import wait_until


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self._pieces = [], []
        self.feed(html)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._pieces.append(data)

    def forms(self):
        """Each as its action, its hidden fields, and the verdicts of its buttons."""
        found = []
        for tag, each in self.elements:
            if tag == "form":
                found.append((each["action"], {}, []))
            elif tag == "input" and each.get("type") == "hidden":
                found[-1][1][each["name"]] = each["value"]
            elif tag == "button" and each.get("type") != "button":
                found[-1][2].append(each.get("value", ""))
        return found

    def links(self, **having):
        found = (attributes for tag, attributes in self.elements if tag == "a")
        return [each["href"] for each in found if having.items() <= each.items()]


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def page(self):
        return Page(self.body.decode())

    @property
    def text(self):
        return self.page.text


class Client:
    """It has followed the link, as a browser would."""

    def __init__(self, link):
        self.link, self.host = link, urlsplit(link).netloc
        welcome = self.send("GET", f"/?{urlsplit(link).query}")
        self.root, self.cookie = welcome.headers["Location"], welcome.headers["Set-Cookie"].partition(";")[0]

    def send(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection(self.host, timeout=120)) as connection:
            connection.request(method, path, body, {name: value for name, value in headers.items() if value})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, page="", /, **fields):
        path = self.root + page.removeprefix(self.root) + f"?{urlencode(fields)}" * bool(fields)
        return self.send("GET", path, Cookie=self.cookie)

    def post(self, page, fields, **headers):
        usual = {"Cookie": self.cookie, "Origin": f"http://{self.host}"}
        return self.send("POST", self.root + page, urlencode(fields), **usual | headers)

    def form(self, page, verdict, about=""):
        """The action and the fields of a page's first form with this button, and with `about` in a field."""
        for action, fields, verdicts in self.get(page).page.forms():
            if fields and verdict in verdicts and any(about in each for each in fields.values()):
                return action.removeprefix(self.root), fields | {"verdict": verdict}
        raise AssertionError(f"{page!r} has no button {verdict!r}: {self.get(page).text}")

    def press(self, page, verdict, about="", **typed):
        """Returns the text of the page that it leads to."""
        action, fields = self.form(page, verdict, about)
        answer = self.post(action, fields | typed)
        assert answer.status == 303, answer.text
        return self.get(answer.headers["Location"]).text

    def check_all(self):
        """Ask for a full check, and wait for its end."""
        self.post("verify", {})
        wait_until(lambda: "Checking everything" not in self.get("damage").text, 120)

    def crawl(self, wanted=lambda page: True):
        """Every page that links lead to, by its address under the root. None may fail."""
        pages, waiting = {}, [""]
        while waiting:
            if (page := waiting.pop()) not in pages and wanted(page):
                answer = pages[page] = self.get(page)
                assert answer.status == 200, (page, answer.text)
                links = answer.page.links() if answer.headers.get_content_type() == "text/html" else []
                assert all(link == "#main" or link.startswith(self.root) for link in links), (page, links)
                waiting += [link.removeprefix(self.root) for link in links if link != "#main"]
        return pages


@contextmanager
def serving(ws):
    server = ViewerServer(ws)
    thread = threading.Thread(target=server.serve)
    thread.start()
    try:
        yield Client(server.keys.link())
    finally:
        server.stop()
        thread.join()
