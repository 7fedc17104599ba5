"""Let in only the requests that show the UI's token: every user of a machine can reach its port."""

import os
import re
from pathlib import Path
from secrets import compare_digest

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from groksweep.cluster.tracking.ui.pages import routes

TOKEN_VARIABLE = "GROKSWEEP_UI_TOKEN"
DATABASE_VARIABLE = "GROKSWEEP_UI_DATABASE"

_REFUSAL = (
    "This server needs its token, which is new at each start. Open the whole link that "
    "`groksweep ui` printed. For a script, set MLFLOW_TRACKING_TOKEN to the token in that link.\n"
)


def gated_app() -> ASGIApp:
    """What `mlflow server` serves in the place of its own app."""
    from mlflow.server.fastapi_app import app

    app.router.routes[:0] = routes(Path(os.environ[DATABASE_VARIABLE]))
    return TokenGate(app, os.environ[TOKEN_VARIABLE])


class TokenGate:
    """Takes the token from the link, from the cookie that the link leaves, or as a bearer token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        responder = self._app if scope["type"] == "lifespan" else self._responder(Request(scope))
        await responder(scope, receive, send)

    def _responder(self, request: Request) -> ASGIApp:
        host = request.headers.get("host", "")
        # A browser shares cookies between ports. Behind a forward, its port is not the server's.
        cookie = "groksweep-" + re.sub(r"\W", "-", host, flags=re.ASCII)
        in_link = request.query_params.get("token", "")
        if request.scope["path"] == "/" and self._is_token(in_link):
            # This takes the token out of the address bar. The browser carries the #fragment over.
            welcome = RedirectResponse("./", status_code=303)
            welcome.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return welcome

        shown = [in_link, request.headers.get("authorization", "").removeprefix("Bearer ")]
        # MLflow lets pages from any port of this machine call it, and they would bring the cookie.
        if request.headers.get("origin", host).split("://")[-1] == host:
            shown.append(request.cookies.get(cookie, ""))
        if any(map(self._is_token, shown)):
            return self._app
        return PlainTextResponse(_REFUSAL, 401, {"WWW-Authenticate": "Bearer"})

    def _is_token(self, text: str) -> bool:
        return compare_digest(text.encode(), self._token.encode())
