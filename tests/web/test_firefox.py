"""The main paths in Debian's Firefox. Playwright drives only a build of its own, so this uses Mozilla's driver."""

import socket
from pathlib import Path

import pytest
from support import processes, programs

pytestmark = pytest.mark.system


@pytest.fixture
def firefox(tmp_path_factory):
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    scratch, program = tmp_path_factory.mktemp("firefox"), programs.need("firefox-esr")
    browser = Marionette(bin=program, port=port, headless=True, workspace=str(scratch), gecko_log=str(scratch / "log"))
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()


def test_deciding_following_and_taking_back(firefox, viewer, ws, ask):
    def shows(words):
        script = "return document.querySelector('main:not(.settling)')?.innerText ?? ''"
        processes.wait_until(lambda: words in (firefox.execute_script(script) or ""), 60)

    def click(words):
        firefox.find_element("xpath", f"//*[self::button or self::summary][contains(., '{words}')]").click()

    firefox.navigate(viewer.link)
    ask()
    shows("1 thing needs you")
    click("Edit the arguments")
    firefox.find_element("name", "argument.0").send_keys("0")
    click("Approve")
    shows("with your edits")
    for content in ("a = 1\n", "a = 2\n"):
        Path("app.py").write_text(content)
        seq = ws.files.save()
    firefox.navigate(f"http://{viewer.host}{viewer.root}change?seq={seq}")
    click("Take it back")
    shows("Nothing has been changed yet")
    click("Take it back")
    shows("Took back")
    assert (ws.effects.list()[0].arguments, Path("app.py").read_text()) == ({"cents": 5000}, "a = 1\n")
