"""Names the launches of results, and finds what an earlier attempt has left."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import fluxline
from fluxline.analysis.functions import resolve
from fluxline.analysis.results import ANALYSIS
from fluxline.analysis.settings import SCORES, Settings
from fluxline.errors import FluxlineError, InvalidError, NotFoundError
from fluxline.reader import Run, open_run

_NOT_IN_THE_RESULTS = {
    *("source", "results", "invite", "timeout"),
    *("executor", "size_limit", "summary", "timeline"),
}


def recorded(settings: Settings) -> str:
    """As JSON, every setting that shapes the results. A function is its name and a checksum."""
    keys: dict[str, Any] = {
        key: value.model_dump(exclude={"score"}) if hasattr(value, "model_dump") else value
        for key, value in settings
        if key not in _NOT_IN_THE_RESULTS
    }
    keys["analyses"], keys["overlap"] = settings.wanted, settings.shared_samples
    keys["functions"] = [resolve(each).fingerprint() for each in settings.functions]
    if settings.triage:
        score = settings.triage.score
        keys["triage"]["score"] = score if score in SCORES else resolve(score).fingerprint()
    return json.dumps(keys)


def launch_name(record: str, source_launch: str, serial: int) -> str:
    """`serial` tells a new attempt from a finished one with the same settings."""
    work = json.dumps([record, source_launch, fluxline.__version__])
    return f"analysis-{hashlib.sha256(work.encode()).hexdigest()[:16]}-{serial}"


def stored_results(settings: Settings) -> Run | None:
    """The run that is there now. Anything but results is not ours to supersede."""
    try:
        run = open_run(settings.results, invite=settings.invite, salvage=True)
    except NotFoundError:
        return None
    if run.attrs.get("analysis") != ANALYSIS:
        raise InvalidError(
            f"{settings.results} is a run of other data, which the results would supersede. "
            "Name another run."
        )
    return run


@dataclass(frozen=True)
class Unfinished:
    launch: str
    source_launch: str
    steps: frozenset[int]


def unfinished(settings: Settings, record: str, results: Run) -> Unfinished | None:
    """The newest launch of the results, if it is this very work and is not finished."""
    with suppress(FluxlineError):  # The follower reports what is wrong with the source.
        source = open_run(settings.source, invite=settings.invite, salvage=True)
        name = launch_name(record, source.launch, len(results.launches))
        # Chunks that are not the source's steps are numbered on from those of earlier launches.
        is_numbered_alone = settings.keeps_steps or all(
            launch.first_step in (None, *source.steps[:1]) or launch.name != source.launch
            for launch in source.launches
        )
        if results.state != "closed" and results.launch == name and is_numbered_alone:
            own = open_run(settings.results, launch=name, invite=settings.invite, salvage=True)
            return Unfinished(name, source.launch, frozenset(own.steps.tolist()))
    return None
