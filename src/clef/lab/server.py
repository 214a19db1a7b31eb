"""Opening runs and studies, and serving them on the loopback interface."""

import logging
import socket
import threading
import webbrowser
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from clef.errors import ClefError, nearest
from clef.lab.answers import Source
from clef.outputs import newest
from clef.report.folders import is_study

log = logging.getLogger(__name__)

LOOPBACK, USUAL_PORT = "127.0.0.1", 8750
USUAL_STUDY = Path("study")
Units = Mapping[str, str]


def open_sources(
    folders: Sequence[str | Path] = (),
    data: Path | None = None,
    units: Units | None = None,
    recipe_units: Callable[[str], Units] = lambda _: {},
) -> list[Source]:
    """With no folders: the newest run, and `study/`.

    `units` labels variables and `time`, over what `recipe_units` knows from a dataset's source.
    """
    if missing := [name for name in ("starlette", "uvicorn", "plotly") if not find_spec(name)]:
        raise ClefError(
            f"The lab needs {', '.join(missing)}. In Clef's folder, run: pip install '.[lab]'"
        )
    sources: list[Source] = []
    labelled = {"time"}
    # Imported by kind, so that a lab of studies alone does not load torch.
    for folder in map(Path, folders or _usual_folders()):
        if is_study(folder):
            from clef.lab.cohorts import StudySource

            sources.append(StudySource(folder))
            continue
        from clef.lab.trajectories import RunSource

        sources.append(run := RunSource(folder, data))
        labelled.update(run.run.variables)
        run.units = units or {}
        try:
            run.overview()  # indexes the subjects now, and not while the page waits
            run.units = {**recipe_units(run.directory.dataset.source), **run.units}
        except ClefError as error:
            if data:
                raise
            log.warning("%s", error)  # the page says so too, and the other sources still work
    for name in (units or {}).keys() - labelled:
        raise ClefError(f"--unit names {name!r}. The nearest are {nearest(name, labelled)}.")
    return sources


def serve(sources: Sequence[Source], port: int | None = None, browser: bool = False) -> None:
    """Serve until interrupted. With no `port`, the usual one or else any that is free."""
    import uvicorn

    from clef.lab.app import make_app

    app = make_app(sources)
    with _listening(port) as listener:
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        log.info("The lab is at %s (Ctrl+C stops it)", address)
        if browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        config = uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none")
        uvicorn.Server(config).run([listener])


def _usual_folders() -> list[Path]:
    if not is_study(USUAL_STUDY):
        return [newest("runs", "run")]
    log.info("Using the study in %s", USUAL_STUDY)
    try:
        return [newest("runs", "run"), USUAL_STUDY]
    except ClefError:
        return [USUAL_STUDY]


def _listening(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        raise ClefError(
            f"Can't listen on port {port}: {error.strerror}. Try another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener
