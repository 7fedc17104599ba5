"""The gate before MLflow's UI. test_browser.py has it before the real one."""

import socket
import threading
from contextlib import contextmanager

import requests
import uvicorn
from starlette.responses import PlainTextResponse

from groksweep.cluster.tracking.ui.gate import TokenGate
from groksweep.cluster.tracking.ui.server import HOST


@contextmanager
def gated(token):
    gate = TokenGate(PlainTextResponse("runs"), token)
    server = uvicorn.Server(uvicorn.Config(gate, lifespan="off", log_config=None))
    with socket.create_server((HOST, 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        site = f"http://{HOST}:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield site
        finally:
            server.should_exit = True
            thread.join()


def test_two_servers_keep_their_own_tokens_in_one_cookie_jar():
    with gated("one") as first, gated("two") as second, requests.Session() as browser:
        assert browser.get(f"{first}/?token=one").url == f"{first}/"
        assert browser.get(f"{second}/?token=one").status_code == 401
        assert browser.get(f"{second}/?token=two").ok
        assert browser.get(f"{first}/?token=stale").ok
        assert [browser.get(f"{site}/api").text for site in (first, second)] == ["runs", "runs"]
        assert browser.post(f"{first}/api", headers={"Origin": first}).ok
        assert browser.post(f"{first}/api", headers={"Origin": second}).status_code == 401


def test_a_wrong_token_is_refused_however_it_is_shown():
    with gated("right") as site:
        (cookie,) = requests.get(f"{site}/?token=right", allow_redirects=False).cookies.keys()
        for token, status in {"right": 200, "": 401, "righ": 401, "rïght": 401}.items():
            for way in (
                {"params": {"token": token}},
                {"cookies": {cookie: token}},
                {"headers": {"Authorization": f"Bearer {token}"}},
            ):
                assert requests.get(f"{site}/api", **way).status_code == status
