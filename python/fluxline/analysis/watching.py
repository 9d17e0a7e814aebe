"""Watches a hub or a folder, and analyses each run below it as it starts."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from fluxline import _core
from fluxline.analysis import launches
from fluxline.analysis.executors import Pool
from fluxline.analysis.following import Analysis
from fluxline.analysis.results import ANALYSIS
from fluxline.analysis.settings import Settings
from fluxline.analysis.summary import save_summary
from fluxline.errors import (
    FluxlineError,
    InvalidError,
    NotFoundError,
    StorageError,
    UnreachableError,
)
from fluxline.outputs import prepare
from fluxline.places import below, place
from fluxline.reader import open_run
from fluxline.reporting import Say, counted, silent

_LOOK_SECONDS = 0.25
_AT_ONCE = 8
"""A shot's devices may arrive together, and one that stalls must not hold up the next shot."""
_OLD_AT_ONCE = 2
"""Nor must the runs that were there before the watch began."""
_STALL_SECONDS = 60.0
_RETRY_SECONDS = 60.0
_RUN = "{run}"
_SUMMARY = Path("summaries", f"{_RUN}.png")

State = tuple[int, int, str]
"""How a run stands: its launches, its steps and its state."""


def watch(settings: Settings, pool: Pool, say: Say) -> None:
    """Until it is interrupted. Runs that have no results yet are done too, the newest first."""
    _Watcher(settings, pool, say).run()


class _Watcher:
    def __init__(self, settings: Settings, pool: Pool, say: Say) -> None:
        self._settings, self._pool, self._say = settings, pool, say
        self._source, self._results = map(place, (settings.source, settings.results))
        if self._source == self._results:
            raise InvalidError(f"The results would supersede the runs in {self._source}.")
        for key in ("summary", "timeline"):
            if (path := getattr(settings, key)) and _RUN not in str(path):
                raise InvalidError(f'{key}: Each run needs its own. Write it as "{_SUMMARY}".')
        self._active: dict[str, threading.Thread] = {}
        self._tried: dict[str, State] = {}
        """How each run stood at its last attempt. It is looked at again when that changes."""
        self._retries: dict[str, float] = {}
        self._problem: str | None = None
        self._lister: _core.Source | None = None
        self._old: dict[str, State] | None = None

    def run(self) -> None:
        self._say(f"Watching {self._source}.")
        while True:
            begun = time.monotonic()
            self._active = {name: each for name, each in self._active.items() if each.is_alive()}
            for name, state in self._runs().items():
                is_due = self._tried.get(name) != state or self._retries.get(name, begun) < begun
                room = _OLD_AT_ONCE if self._old and self._old.get(name) == state else _AT_ONCE
                if is_due and name not in self._active and len(self._active) < room:
                    self._tried[name] = state
                    self._retries.pop(name, None)
                    thread = threading.Thread(target=self._try, args=[name], daemon=True)
                    self._active[name] = thread
                    thread.start()
            # A large archive is listed less often.
            time.sleep(max(_LOOK_SECONDS, min(20 * (time.monotonic() - begun), _RETRY_SECONDS)))

    def _runs(self) -> dict[str, State]:
        """Those that have begun, the newest first."""
        try:
            # Kept while it works, as a new connection to a far hub costs several round trips.
            lister, self._lister = self._lister, None
            lister = lister or _core.Source(self._source, self._settings.invite)
            runs, self._lister = json.loads(lister.runs()), lister
        except (UnreachableError, NotFoundError, StorageError) as error:
            if self._problem != str(error):
                self._say(f"Still watching: {error}")
            self._problem = str(error)
            return {}
        self._problem = None
        if any(not run["path"] for run in runs):
            raise InvalidError(f"{self._source} is one run. Watch the folder that runs arrive in.")
        states: dict[str, State] = {
            run["path"]: (run["launches"], run["steps"], run["state"])
            for run in sorted(runs, key=lambda run: -run["heard"])
            if run["steps"] and not self._is_among_results(below(self._source, run["path"]))
        }
        self._old = states if self._old is None else self._old
        return states

    def _is_among_results(self, run: str) -> bool:
        """The results may lie below the source, or the source below the results."""
        return f"{run}/".startswith(f"{self._results}/") and len(self._results) > len(self._source)

    def _try(self, name: str) -> None:
        def say(line: str) -> None:
            self._say(f"{name}: {line}")

        try:
            settings = self._settings_for(name)
            if self._is_wanted(settings):
                done = Analysis(settings, say, silent).run(self._pool, False)
                amount = f"{counted(done.steps, 'step')}, {decimal(done.bytes)}"
                say(f"Wrote {amount} to {settings.results}, and {settings.summary}.")
        except (FluxlineError, OSError) as error:
            say(f"Not analysed: {error}")
            if isinstance(error, UnreachableError | StorageError):
                self._retries[name] = time.monotonic() + _RETRY_SECONDS

    def _settings_for(self, name: str) -> Settings:
        def named(path: Path | None) -> Path | None:
            return path and Path(str(path).replace(_RUN, name.replace("/", "-")))

        settings = self._settings
        changes = {
            "source": below(self._source, name),
            "results": below(self._results, name),
            "summary": named(settings.summary or _SUMMARY),
            "timeline": named(settings.timeline),
            "timeout": _STALL_SECONDS if settings.timeout is None else settings.timeout,
        }
        return settings.model_copy(update=changes)

    def _is_wanted(self, settings: Settings) -> bool:
        """Finished results stay, whatever their settings, but get any picture that is lacking."""
        source = open_run(settings.source, invite=settings.invite, salvage=True)
        if source.attrs.get("analysis") == ANALYSIS:
            return False
        results = launches.stored_results(settings)
        if results is None or results.attrs.get("source_launch") != source.launch:
            return True
        if results.state == "closed" and settings.summary and not settings.summary.exists():
            with suppress(NotFoundError):  # They were made without a summary in mind.
                prepare(settings.summary)
                save_summary(results, settings.summary)
        return results.state == "open" or (results.state == "failed" and source.state != "failed")
