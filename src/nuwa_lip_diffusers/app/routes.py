"""The HTTP interface. No request names a file or an address: only a session, and ids that the session gave out."""

import asyncio
import mimetypes
import re
import tempfile
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ..photos import read_photo
from ..photos.geometry import Box
from .commands import COMMAND
from .guard import MAX_MESSAGE_BYTES, UPLOAD_MEGABYTES, Guard
from .pictures import Picture, new_id
from .previews import MAX_PREVIEW_PIXELS, preview_hole, preview_photo, preview_size
from .session import Session
from .sessions import Sessions
from .views import describe_server, describe_session, find_shown

PROGRESS_SECONDS = 0.5


class Upload(BaseModel):
    id: str = Field(max_length=64)
    name: str


class Part(BaseModel):
    left: int
    top: int
    right: int
    bottom: int
    shrink: int = Field(ge=1, lt=2**16)


class Download(BaseModel):
    format: Literal["lossless", "jpg", "webp", "tif", "heic", "avif"]


def build_app(sessions: Sessions) -> Starlette:
    mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text, which browsers will not run
    routes = [
        Route("/server", show_server),
        Route("/sessions", start_session, methods=["POST"]),
        Route("/sessions/{session}", show_session),
        Route("/sessions/{session}/closed", note_closed, methods=["POST"]),
        Route("/sessions/{session}/commands", obey, methods=["POST"], max_body_size=MAX_MESSAGE_BYTES),
        Route("/sessions/{session}/photo", upload, methods=["POST"], max_body_size=UPLOAD_MEGABYTES * 2**20),
        Route("/sessions/{session}/photo", download),
        Route("/sessions/{session}/previews/{shown}", preview),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    refusals = dict.fromkeys((ValidationError, ClientDisconnect), _refuse)
    app = Starlette(routes=routes, middleware=[Middleware(Guard)], exception_handlers=refusals)
    app.state.sessions = sessions
    return app


async def show_server(request: Request) -> Response:
    return JSONResponse(describe_server(_sessions(request).studio.models))


async def start_session(request: Request) -> Response:
    return JSONResponse(_sessions(request).start().id)


async def note_closed(request: Request) -> Response:
    _sessions(request).note_closed(request.path_params["session"])
    return Response(status_code=204)


async def show_session(request: Request) -> Response:
    """During a fill it waits a moment, and answers as soon as the fill ends."""
    session = _session(request)
    if (run := session.run) is not None:
        finishing = asyncio.wrap_future(run.offer)
        finishing.add_done_callback(lambda done: done.cancelled() or done.exception())  # or asyncio logs a failure
        await asyncio.wait([finishing], timeout=PROGRESS_SECONDS)
    await run_in_threadpool(session.take_fills)
    return JSONResponse(describe_session(session))


async def obey(request: Request) -> Response:
    session, command = _session(request), COMMAND.validate_json(await request.body())
    await run_in_threadpool(session.perform, command.id, command.apply)
    return JSONResponse(describe_session(session))


async def upload(request: Request) -> Response:
    session, wish = _session(request), Upload.model_validate(dict(request.query_params))
    with tempfile.TemporaryDirectory(dir=session.folder) as folder:
        path = Path(folder, "upload")
        with path.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        await run_in_threadpool(session.perform, wish.id, partial(_open, path, wish.name))
    return JSONResponse(describe_session(session))


def preview(request: Request) -> Response:
    session, part = _session(request), Part.model_validate(dict(request.query_params))
    step = session.history.current if session.history else None
    if step is None or (shown := find_shown(step, request.path_params["shown"])) is None:
        raise HTTPException(404)
    box = Box(part.left, part.top, part.right, part.bottom)
    width, height = preview_size(box, part.shrink)
    if box.within(step.picture.frame) != box or min(width, height) < 1 or width * height > MAX_PREVIEW_PIXELS:
        raise HTTPException(400)
    if isinstance(shown, Picture):
        data, kind = preview_photo(shown.read(box), part.shrink)
    else:
        data, kind = preview_hole(shown.read()[box.slices], part.shrink)
    return Response(data, media_type=kind)


def download(request: Request) -> Response:
    """The picture on show, or a 409 with the session, whose notice says what is in the way."""
    session, wish = _session(request), Download.model_validate(dict(request.query_params))
    with session.explained():
        session.require_idle()
        step = session.history.current
        if step.blank_around is not None:
            raise ValueError("the new canvas is still blank; fill it first, or undo")
        photo = step.picture.read()
        lossless = "tif" if photo.needs_tiff else "png"
        suffix = lossless if wish.format == "lossless" else wish.format
        name = f"{step.name}{'-filled' * bool(step.picture.patches)}.{suffix}"
        photo.check_format(name)  # so that a refusal uses the visitor's name for the file
        photo.save(path := session.folder / f"{new_id()}.{suffix}")
        return FileResponse(path, filename=name, background=BackgroundTask(path.unlink, missing_ok=True))
    return JSONResponse(describe_session(session), status_code=409)


def _open(path: Path, name: str, session: Session) -> None:
    try:
        photo = read_photo(path)
    except ValueError as error:
        raise ValueError(str(error).replace(str(path), f"“{name}”")) from error
    stem = re.sub(r"[\x00-\x1f]", "", PurePosixPath(name).stem)[:60].strip(". ")
    session.open(stem or "photo", photo)


def _sessions(request: Request) -> Sessions:
    return request.app.state.sessions


def _session(request: Request) -> Session:
    if (session := _sessions(request).find(request.path_params["session"], uses=request.method == "POST")) is None:
        raise HTTPException(410)
    return session


def _refuse(request: Request, error: Exception) -> Response:
    return PlainTextResponse("The request is incomplete or malformed.", status_code=400)
