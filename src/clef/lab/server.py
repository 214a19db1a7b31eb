"""Opening runs and studies, and serving them on the loopback interface."""

import logging
import threading
import webbrowser
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from clef.errors import ClefError, nearest
from clef.extras import require
from clef.lab.answers import Source
from clef.lab.listening import LOOPBACK, listening
from clef.outputs import kind_of, newest

log = logging.getLogger(__name__)

USUAL_STUDY = Path("study")
Units = Mapping[str, str]


def open_sources(
    folders: Sequence[str | Path] = (),
    data: Path | None = None,
    units: Units | None = None,
    recipe_units: Callable[[str], Units] = lambda _: {},
) -> list[Source]:
    """With no folders: the newest run, and `study/`.

    `units` labels variables and `time`, over the run's own units and what `recipe_units` knows
    from a dataset's source.
    """
    for package in ("starlette", "uvicorn", "plotly"):
        require(package, "The lab")
    sources: list[Source] = []
    labelled = {"time"}
    # Imported by kind, so that a lab of studies alone does not load torch.
    for folder in map(Path, folders or _usual_folders()):
        if kind_of(folder) == "study":
            from clef.lab.cohorts import StudyViews

            sources.append(StudyViews(folder))
            continue
        from clef.lab.trajectories import RunSource

        sources.append(run := RunSource(folder, data))
        labelled.update(run.run.variables)
        run.units = {**run.schema.units, **(units or {})}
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


def serve(
    sources: Sequence[Source], port: int | None = None, browser: bool = False, shared: bool = False
) -> None:
    """Serve until interrupted, to this account or, if `shared`, to all on this machine."""
    import uvicorn

    from clef.lab.app import make_app

    app = make_app(sources)
    with listening(port, shared) as listener:
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        log.info("The lab is at %s (Ctrl+C stops it)", address)
        if browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        # uvloop would accept connections itself, without the listener's check.
        config = uvicorn.Config(
            app, loop="asyncio", log_level="warning", proxy_headers=False, ws="none"
        )
        uvicorn.Server(config).run([listener])


def _usual_folders() -> list[Path]:
    if kind_of(USUAL_STUDY) != "study":
        return [newest("runs", "run")]
    log.info("Using the study in %s", USUAL_STUDY)
    try:
        return [newest("runs", "run"), USUAL_STUDY]
    except ClefError:
        return [USUAL_STUDY]
