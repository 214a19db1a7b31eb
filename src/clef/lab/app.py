"""The web application: the page's files, and one route that puts a question to a view."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from mimetypes import types_map

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from clef.errors import ClefError
from clef.lab.answers import Source, View
from clef.lab.guard import LOCAL_NAMES, SameOrigin

_PRIVATE = {"Cache-Control": "no-store"}


def make_app(sources: Sequence[Source]) -> Starlette:
    async def listing(_: Request) -> Response:
        return _json([{"kind": s.kind, "name": str(s.path)} for s in sources])

    async def ask(request: Request) -> Response:
        """`/api/0/futures` answers in JSON, and `/api/0/futures.csv` with a file."""
        index, (name, _, suffix) = (
            request.path_params["source"],
            request.path_params["view"].partition("."),
        )
        if index >= len(sources) or name not in sources[index].views:
            return _json({"error": "There is no such view. Reload the page."}, 404)
        return await run_in_threadpool(
            _respond, sources[index].views[name], await request.body(), suffix
        )

    routes = [
        Route("/api/sources", listing),
        Route("/api/{source:int}/{view}", ask, methods=["POST"]),
        Mount("/plotly", StaticFiles(packages=[("plotly", "package_data")])),
        Mount("/", StaticFiles(packages=[("clef.lab", "static")], html=True)),
    ]
    guards = [Middleware(TrustedHostMiddleware, LOCAL_NAMES), Middleware(SameOrigin)]
    return Starlette(routes=routes, middleware=guards)


def _respond(view: View, body: bytes, suffix: str) -> Response:
    question, answer_to = view
    try:
        with _warnings() as logged:
            answer = answer_to(question.model_validate_json(body))
        if suffix:
            return Response(answer.export(suffix), 200, _PRIVATE, types_map[f".{suffix}"])
    except ValidationError as error:
        first = error.errors()[0]
        place = next((part for part in reversed(first["loc"]) if isinstance(part, str)), "question")
        return _json({"error": f"Check the {place}. {first['msg']}."}, 400)
    except ClefError as error:
        # Something to tell the user, not a failed request: the page shows it in place.
        return _json({"error": str(error)})
    cautions = list(dict.fromkeys(record.getMessage() for record in logged))
    return _json(answer.to_json() | {"cautions": cautions})


def _json(document: object, status: int = 200) -> Response:
    return Response(to_json(document, inf_nan_mode="null"), status, _PRIVATE, "application/json")


@contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    """What the library would print on this thread, to show beside the answer."""
    handler, thread = BufferingHandler(10_000), threading.get_ident()
    handler.setLevel(logging.WARNING)
    handler.addFilter(lambda record: record.thread == thread)
    logging.getLogger("clef").addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.getLogger("clef").removeHandler(handler)
