"""The system's Firefox, which can reach nothing but loopback, behind a part of Playwright's `Page`.

Playwright drives only a Firefox of its own build, so this speaks WebDriver BiDi itself.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count
from types import SimpleNamespace

import pytest

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
_SECONDS = 120
_KEYS = {"Tab": "\ue004", "Enter": "\ue006"}
_OFFLINE = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.blockedURIs.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.search.update": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.startup.page": 0,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.blocklist.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.proxy.type": 1,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "telemetry.fog.test.localhost_port": -1,
    "toolkit.telemetry.server": "data:,",
}


@contextmanager
def launched(home):
    """Yield its one tab. Its proxy is a port that is closed."""
    if FIREFOX is None:
        pytest.skip("needs Firefox")
    websocket = pytest.importorskip("websocket")
    with socket.socket() as closed, (home / "log").open("w") as log:
        closed.bind(("127.0.0.1", 0))
        preferences = dict(_OFFLINE)
        for scheme in ("http", "ssl", "socks"):
            preferences[f"network.proxy.{scheme}"] = "127.0.0.1"
            preferences[f"network.proxy.{scheme}_port"] = closed.getsockname()[1]
        lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
        (home / "user.js").write_text("".join(lines))
        process = subprocess.Popen(
            [FIREFOX, "--headless", "--no-remote", "--profile", home, "--remote-debugging-port=0"],
            # Without the first, a release keeps the real server of its remote settings.
            env=os.environ
            | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}
            | {"HOME": str(home)},
            stdout=log,
            stderr=log,
        )
        try:
            address = _until(lambda: re.search(r"ws://\S+(?=\n)", (home / "log").read_text()))[0]
            options = {"suppress_origin": True, "http_no_proxy": ["*"]}
            line = websocket.create_connection(f"{address}/session", _SECONDS, **options)
            with closing(line):
                yield Tab(line)
        finally:
            process.terminate()
            process.wait()


def wait_for(page, expression):
    """In either browser. Playwright's own waiting needs `eval`, which the report forbids."""
    _until(lambda: page.evaluate(f"Boolean({expression})"))


def _until(found):
    deadline = time.monotonic() + _SECONDS
    while not (result := found()):
        assert time.monotonic() < deadline, "the browser took too long"
        time.sleep(0.1)
    return result


class Tab:
    """Clicks and keys are the browser's own input, not events from a script."""

    def __init__(self, line):
        self.requested, self.errors = [], []
        self._line, self._numbers = line, count(1)
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self.keyboard = SimpleNamespace(press=self._press)
        self.mouse = SimpleNamespace(move=lambda x, y, steps=1: self._point(x, y, clicks=0))

    def set_viewport_size(self, size):
        self._send("browsingContext.setViewport", context=self._context, viewport=size)

    def goto(self, address):
        self._send("browsingContext.navigate", context=self._context, url=address, wait="complete")

    def go_back(self):
        self._send("browsingContext.traverseHistory", context=self._context, delta=-1)

    def evaluate(self, expression):
        answer = self._send(
            "script.evaluate",
            expression=f"Promise.resolve({expression}).then(it => JSON.stringify(it ?? null))",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def click(self, selector, click_count=1):
        found = f"document.querySelector({json.dumps(selector)})"
        wait_for(self, found)
        self.evaluate(f"{found}.scrollIntoView({{ block: 'center' }})")
        box = self.evaluate(f"{found}.getBoundingClientRect()")
        left, right = max(0, box["left"]), min(box["right"], self.evaluate("innerWidth"))
        self._point((left + right) / 2, box["top"] + box["height"] / 2, click_count)

    def select_option(self, selector, label):
        """As Playwright does it, by a script."""
        self.evaluate(f"""(select => {{
            select.value = [...select.options].find(one => one.text == {json.dumps(label)}).value;
            select.dispatchEvent(new Event("change", {{ bubbles: true }}));
        }})(document.querySelector({json.dumps(selector)}))""")

    def _press(self, key):
        self._act("key", [{"type": way, "value": _KEYS[key]} for way in ("keyDown", "keyUp")])

    def _point(self, x, y, clicks):
        click = [{"type": way, "button": 0} for way in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": x, "y": y}, *click * clicks])

    def _act(self, device, actions):
        actions = [{"type": device, "id": device, "actions": actions}]
        self._send("input.performActions", context=self._context, actions=actions)
        self._send("input.releaseActions", context=self._context)  # or clicks would count on

    def _send(self, method, **params):
        number = next(self._numbers)
        self._line.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._line.recv())).get("id") != number:
            event = message["params"]
            if message["method"] == "network.beforeRequestSent":
                self.requested.append(event["request"]["url"])
            elif event["level"] == "error":
                self.errors.append(event["text"])
        assert message["type"] == "success", message
        return message["result"]
