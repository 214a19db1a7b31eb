"""The web application: the page's files, and one route that puts a question to a view."""

from collections.abc import Sequence
from mimetypes import guess_type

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
from clef.lab.answers import Source
from clef.lab.guard import LOCAL_NAMES, SameOrigin
from clef.lab.wording import invalid_control, on_the_page

_PRIVATE = {"Cache-Control": "no-store"}


def make_app(sources: Sequence[Source]) -> Starlette:
    async def listing(_: Request) -> Response:
        paths = [source.path.resolve() for source in sources]
        named = zip(sources, paths, strict=True)
        return _json([{"kind": s.kind, "name": path.name, "path": str(path)} for s, path in named])

    async def ask(request: Request) -> Response:
        """`/api/0/futures` answers in JSON, and `/api/0/futures/picture.png` with that file."""
        index, view = request.path_params["source"], request.path_params["view"]
        if index >= len(sources) or view not in sources[index].views:
            return _json({"error": "There is no such view. Reload the page."}, 404)
        asked, file = await request.body(), request.path_params.get("file")
        return await run_in_threadpool(_respond, sources[index], view, asked, file)

    routes = [
        Route("/api/sources", listing),
        Route("/api/{source:int}/{view}", ask, methods=["POST"]),
        Route("/api/{source:int}/{view}/{file}", ask, methods=["POST"]),
        Mount("/", StaticFiles(packages=[("clef.lab", "static")], html=True)),
    ]
    guards = [Middleware(TrustedHostMiddleware, LOCAL_NAMES), Middleware(SameOrigin)]
    return Starlette(routes=routes, middleware=guards)


def _respond(source: Source, view: str, asked: bytes, file: str | None) -> Response:
    """A mistaken question is something to tell the user, not a failed request."""
    try:
        answer = source.views[view].answer(asked)
        if file:
            return Response(answer.export(file), 200, _PRIVATE, guess_type(file)[0])
    except ValidationError as error:
        return _json({"error": invalid_control(error)})
    except ClefError as error:
        # What keeps a source from opening is put right where the lab is started.
        return _json({"error": str(error) if view == "overview" else on_the_page(str(error))})
    cautions = [on_the_page(caution) for caution in answer.cautions]
    extras = {"command": answer.command, "files": answer.files, "cautions": cautions}
    return _json(answer.content | extras)


def _json(document: object, status: int = 200) -> Response:
    return Response(to_json(document, inf_nan_mode="null"), status, _PRIVATE, "application/json")
