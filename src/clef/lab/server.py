"""Opening runs and studies, and serving them on the loopback interface."""

import logging
import threading
import webbrowser
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from clef import seqcf
from clef.errors import ClefError, nearest
from clef.extras import require
from clef.lab.answers import Source
from clef.lab.listening import LOOPBACK, listening
from clef.lab.studies.served import ServedStudy, TrialRunner
from clef.lab.studies.source import StudySource
from clef.outputs import kind_of, newest

log = logging.getLogger(__name__)

USUAL_STUDY = Path("study")
Units = Mapping[str, str]


def open_sources(
    folders: Sequence[str | Path] = (),
    data: Sequence[Path] = (),
    units: Units | None = None,
    records: Sequence[Path] = (),
    cells: Sequence[Path] = (),
    *,
    recipe_units: Callable[[str], Units] = lambda _: {},
    emulate_trial: TrialRunner = seqcf.trial,
) -> list[Source]:
    """With no folders: the newest run, and `study/`.

    `units` labels variables and `time`, over the run's own units and what `recipe_units` knows
    from a dataset's source. `records` has a source of events for each study, in order, which
    `emulate_trial` reads. `cells` has a matrix for each run on a time course.
    """
    for package in ("starlette", "uvicorn"):
        require(package, "The lab")
    paths = [Path(folder) for folder in dict.fromkeys(folders or _usual_folders())]
    studies = [path for path in paths if kind_of(path) == "study"]
    runs = [path for path in paths if path not in studies]
    opened = dict(_open_studies(studies, records, emulate_trial))
    labelled = {"time"}
    if runs or cells:
        from clef.lab.runs.opening import open_runs  # a lab of studies alone does not load torch

        for source in open_runs(runs, data, cells, units or {}, recipe_units):
            opened[source.path] = source
            labelled.update(source.served.run.variables)
    for name in (units or {}).keys() - labelled:
        raise ClefError(f"--unit names {name!r}. The nearest are {nearest(name, labelled)}.")
    return [opened[path] for path in paths]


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


def _open_studies(
    folders: Sequence[Path], records: Sequence[Path], emulate_trial: TrialRunner
) -> Iterator[tuple[Path, Source]]:
    if len(records) > len(folders):
        raise ClefError(
            f"--records {records[-1]} has no study. Give one for each study, in their order."
        )
    for folder, events in zip_longest(folders, records):
        places = folder.resolve(), events and events.resolve()
        yield folder, StudySource(ServedStudy(seqcf.load(folder), *places, emulate_trial))
