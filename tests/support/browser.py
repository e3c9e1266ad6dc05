"""Headless Chromium, driven by the DevTools protocol over a pipe."""

import json
import os
import platform
import select
import shutil
import subprocess
import sys

import pytest

import lib.server
from support import without_ipv6
from support.harness import PATIENCE

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    # It can reach only loopback, and has no errands of its own.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-sync",
    "--no-first-run",
    "--password-store=basic",
    # Its sandbox does not start as root, or in most containers. It loads only our own page.
    "--no-sandbox",
    "--disable-gpu",
]
# The codes of the keys that the tests press.
KEYS = {"Tab": 9, "Enter": 13, "Escape": 27}


def find_chromium():
    """Returns Chromium's path. As root on Debian it installs Chromium if need be, or else skips."""
    if path := shutil.which("chromium") or shutil.which("chromium-browser"):
        return path
    if os.geteuid() != 0 or platform.freedesktop_os_release()["ID"] != "debian":
        pytest.skip("chromium is not on PATH, and the tests install it only as root on Debian")
    apt = ["apt-get", "--quiet", "--yes", "--option", f"DPkg::Lock::Timeout={PATIENCE}"]
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for words in (["update"], ["install", "--no-install-recommends", "chromium"]):
        subprocess.run([*apt, *words], env=env, stdin=subprocess.DEVNULL, check=True)
    return "/usr/bin/chromium"


class Browser:
    """One Chromium, which keeps all its files and its log in `folder`."""

    def __init__(self, folder):
        self._log = folder / "chromium.log"
        # Chromium reads commands from descriptor 3, and writes to descriptor 4.
        shell = ["bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null &>"$0"', self._log]
        chromium = [sys.executable, "-I", without_ipv6.__file__, find_chromium()]
        self._process = subprocess.Popen(
            [*shell, *chromium, *FLAGS, f"--user-data-dir={folder}/profile", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"HOME": str(folder), "XDG_CONFIG_HOME": str(folder)},
        )
        self._unread = b""
        self._last_id = 0
        # Every event that has been read, in order.
        self.events = []

    def close(self):
        # Chromium ends when its pipe closes.
        try:
            self._process.communicate(timeout=PATIENCE)
        finally:
            self._process.kill()

    def _read_message(self):
        while b"\0" not in self._unread:
            ready = select.select([self._process.stdout], [], [], PATIENCE)[0]
            data = ready and self._process.stdout.read(2**20)
            assert data, f"Chromium has ended or hangs:\n{self._log.read_text()}"
            self._unread += data
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, session=None, **params):
        """Sends a command to the browser, or to a tab's session, and returns its result."""
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params}
        command |= {"sessionId": session} if session else {}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._read_message()).get("id") != self._last_id:
            self.events.append(message)
        assert "error" not in message, (method, message)
        return message["result"]


class Tab:
    """A tab that has loaded `url`. Its methods find elements by CSS selectors."""

    def __init__(self, browser, url, width=1280, height=800):
        self._browser = browser
        self._target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self._target, flatten=True)
        self._session = attached["sessionId"]
        for domain in ("Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.resize(width, height)
        self.call("Page.navigate", url=url)

    def close(self):
        self._browser.call("Target.closeTarget", targetId=self._target)

    def call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def evaluate(self, expression):
        """Returns the value of a JavaScript expression, or of the promise that it gives."""
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer["result"].get("description")
        return answer["result"].get("value")

    def texts(self, selector):
        """Returns the text of each element that matches and can be seen."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            ".filter((element) => element.checkVisibility()).map((element) => element.innerText)"
        )

    def text(self, selector="body"):
        return "\n".join(self.texts(selector))

    def wait_for(self, condition):
        """Polls `condition`, and returns its first true value. A failure shows the page's text."""
        try:
            return lib.server.wait_for(condition, PATIENCE, period=0.1)
        except TimeoutError:
            pytest.fail(f"gave up waiting. The page has {self.faults()}, and says:\n{self.text()}")

    def wait_for_text(self, selector, part):
        self.wait_for(lambda: part in self.text(selector))

    def click(self, selector):
        """Clicks with the mouse, in the middle of an element."""
        x, y = self.evaluate(
            f"{{ const element = document.querySelector({json.dumps(selector)});"
            "element.scrollIntoView({block: 'nearest'});"
            "const box = element.getBoundingClientRect();"
            "[box.x + box.width / 2, box.y + box.height / 2] }"
        )
        for type in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=type, x=x, y=y, button="left", clickCount=1)

    def press(self, key):
        fields = {"key": key, "windowsVirtualKeyCode": KEYS[key]}
        text = "\r" if key == "Enter" else ""
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **fields)
        self.call("Input.dispatchKeyEvent", type="keyUp", **fields)

    def enter(self, text):
        """Types into the element that has the focus, and presses Enter."""
        self.call("Input.insertText", text=text)
        self.press("Enter")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def _events(self, method):
        # Events are read on the way to a command's answer.
        self.evaluate("0")
        events = (e for e in self._browser.events if e.get("sessionId") == self._session)
        return [event["params"] for event in events if event["method"] == method]

    def requests(self):
        """Returns every request that the page has made, as the protocol's Network.Request."""
        return [event["request"] for event in self._events("Network.requestWillBeSent")]

    def faults(self):
        """Returns the page's uncaught exceptions, and its breaches of its security policy."""
        thrown = [event["exceptionDetails"] for event in self._events("Runtime.exceptionThrown")]
        logged = [event["entry"] for event in self._events("Log.entryAdded")]
        return thrown + [e for e in logged if e["level"] == "error" and e["source"] != "network"]
