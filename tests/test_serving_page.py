"""The server's page, in a browser."""

import numpy as np
import pytest

from tests.serving_support import DEFAULTS, LABELS, labelled_writer, running, wait_until
from vhred_jax.serving.replier import Replier

MARKUP = "<img src=x onerror=alert(1)></script>&amp;"


class Page:
    def __init__(self, browser):
        self.browser = browser

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def each(self, selector, expression="each.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(each => {expression})"
        return self.browser.execute_script(script, selector)

    def replies(self, where="#replies"):
        return self.each(f"{where} .reply", "each.reply")

    def redrawn_by(self, action):
        before = self.replies()
        action()
        wait_until(lambda: self.replies() != before and self.replies("#blend") and self["#send"].is_enabled())
        return self.replies()

    def say(self, message):
        return self.redrawn_by(lambda: self["#message"].send_keys(message + "\n"))

    def fill(self, selector, value):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input', {bubbles: true}))"
        self.browser.execute_script(script, self[selector], value)


@pytest.fixture(scope="module")
def replier():
    return Replier(labelled_writer().trained, DEFAULTS)


@pytest.fixture
def page(browser, replier, monkeypatch):
    """Unlocked, on a server whose replies end with markup. `page.requests` are what it has answered."""
    answer, page = replier.answer, Page(browser)
    page.requests = []

    def with_markup(tasks):
        page.requests += [task.request for task in tasks]
        return [[each._replace(text=f"{each.text} {MARKUP}") for each in own] for own in answer(tasks)]

    monkeypatch.setattr(replier, "answer", with_markup)
    with running(replier, "secret", MARKUP) as served:
        page.url = served.url
        browser.set_window_size(1200, 900)
        browser.get(served.url)
        wait_until(page["#unlock"].is_displayed)
        assert not page["main"].is_displayed()
        page["#key"].send_keys("secret\n")
        wait_until(page["main"].is_displayed)
        yield page


def test_replies_the_slider_and_the_labels(page):
    replies = page.say(MARKUP)
    assert len({tuple(each["z"]) for each in replies}) == 5
    assert len({request.seed for request in page.requests}) == 1
    assert page.each("#turns li") == [MARKUP, replies[0]["text"]]
    assert page.each("#replies .text") == [each["text"] for each in replies]
    assert page.each("h1") == [page.browser.title] == [MARKUP]
    assert page.each("#labels option") == ["predicted", *LABELS["mood"]]
    assert not page.each("img, #labels b")

    assert page.replies("#blend")[0]["z"] == pytest.approx(np.add(replies[0]["z"], replies[1]["z"]) / 2, abs=1e-5)
    page["#to"].send_keys("D")
    for share, end in [(0, replies[0]), (1, replies[3])]:
        page.fill("#share", share)
        wait_until(lambda end=end: page.replies("#blend") == [end])

    page["#replies li:nth-child(3) button"].click()
    page.fill("#background", "d e")
    page.say("a b")
    context = page.requests[-1].context
    assert (context.background, context.turns) == (["d e"], [MARKUP, replies[2]["text"], "a b"])
    asking = page.redrawn_by(page["#labels [value=ask]"].click)
    assert {each["labels"]["act"] for each in asking} == {"ask"}

    fetched = page.browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert all(url.startswith(f"{page.url}/") for url in fetched)
    page["#reset"].click()
    assert not page.each("#turns li, .reply")


def test_a_long_talk_goes_on_and_a_refused_message_is_kept(page):
    for letter in "ab":
        page.fill("#message", f"{letter} " * 2500)
        page.say("")
    assert [turn[0] for turn in page.requests[-1].context.turns[1:]] == ["b"]
    turns = page.each("#turns li")
    page.fill("#message", "c " * 5000)
    page["#send"].click()
    wait_until(page["#error"].is_displayed)
    assert "the limit is 4096" in page["#error"].text
    assert (page.each("#turns li"), page.each("#message", "each.value")) == (turns, ["c " * 5000])


def test_nothing_overflows_a_phone(page):
    phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        page.say("a" * 200)
        assert page.each("html", "innerWidth") == [320]
        assert 280 < max(page.each("body *", "each.getBoundingClientRect().right")) <= 320
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
