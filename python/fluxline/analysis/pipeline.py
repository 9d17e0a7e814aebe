"""A pipeline: made in Python or read from TOML, and run."""

import os
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Self

from fluxline.analysis.executors import open_pool
from fluxline.analysis.following import Analysed, Analysis
from fluxline.analysis.settings import Settings
from fluxline.errors import InvalidError, NotFoundError
from fluxline.reporting import Advance, Say, silent
from fluxline.typed import read_toml

Target = str | os.PathLike[str]

_PATH_KEYS = ("source", "results", "invite", "summary", "timeline", "scheduler_file")
_FUNCTION_KEYS = ("functions", "score")
_TABLES = ("executor", "triage", "preprocess")


class Pipeline(Settings):
    """What to analyse, how, and where. The keywords are the keys of a TOML file, with a dictionary
    for each table. A wrong one raises `InvalidError` at once."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)

    @classmethod
    def from_toml(cls, path: Target, **overrides: Any) -> Self:
        """Paths in the file are relative to its folder. `overrides` replace its keys."""
        settings = _anchored(_read(Path(path)), Path(path).absolute().parent)
        if isinstance(kind := settings.get("executor"), str):
            settings["executor"] = {"kind": kind}
        for key, value in overrides.items():
            is_table = isinstance(value, dict) and isinstance(settings.get(key), dict)
            settings[key] = settings[key] | value if is_table else value
        try:
            return cls(**settings)
        except InvalidError as error:
            lines = [f"{path}: {line}" for line in str(error).splitlines()]
            raise InvalidError("\n".join(lines)) from None

    def run(
        self,
        executor: Executor | None = None,
        *,
        fresh: bool = False,
        say: Say = silent,
        advance: Advance = silent,
    ) -> Analysed:
        """Follows the source to its end and writes the results. An unfinished run is resumed.

        Args:
            executor: One that you keep, in place of the one in the settings.
            fresh: Start from the beginning, even if there is something to resume.
            say: Takes remarks for the user, such as the expected size.
            advance: Takes the steps done, and their total if that is known.
        """
        with open_pool(self.executor, executor) as pool:
            if pool is None:
                return Analysed(is_coordinator=False)
            return Analysis(self, say, advance).run(pool, fresh)

    def check(self, say: Say = silent) -> int | None:
        """Checks the settings against the source, and writes nothing. Returns the expected bytes
        of the results, if the source's length is known."""
        return Analysis(self, say, silent).check()

    def watch(self, executor: Executor | None = None, *, say: Say = silent) -> None:
        """Analyses each run below the source as it starts, until it is interrupted."""
        from fluxline.analysis.watching import watch  # It loads Matplotlib.

        with open_pool(self.executor, executor) as pool:
            if pool is not None:
                watch(self, pool, say)


def analyze(
    source: Target,
    results: Target,
    *,
    say: Say = silent,
    advance: Advance = silent,
    **settings: Any,
) -> Analysed:
    """Makes a `Pipeline` and runs it. With no settings: the four spectra of every pair."""
    return Pipeline(source=source, results=results, **settings).run(say=say, advance=advance)


def _read(path: Path) -> dict[str, Any]:
    if not path.exists() or path.is_dir():
        raise NotFoundError(f"There is no file {path}. Give a TOML file, or SOURCE and RESULTS.")
    return _in_lower_case(read_toml(path), path)


def _in_lower_case(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Keys are Fluxline's words, however they are typed. Bands' names are the user's own."""
    lowered = {}
    for typed, value in table.items():
        if (key := typed.strip().lower()) in lowered:
            raise InvalidError(f"{path}: {key}: It is given twice. Keep one.")
        is_ours = isinstance(value, dict) and key in _TABLES
        lowered[key] = _in_lower_case(value, path) if is_ours else value
    return lowered


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    def anchor(key: str, value: Any) -> Any:
        if key in _TABLES and isinstance(value, dict):
            return _anchored(value, folder)
        if key in _FUNCTION_KEYS and isinstance(value, list):
            return [anchor(key, item) for item in value]
        if not (isinstance(value, str) and value):
            return value
        is_path = ".py:" in value if key in _FUNCTION_KEYS else key in _PATH_KEYS
        return str(folder / os.path.expanduser(value)) if is_path and "://" not in value else value

    return {key: anchor(key, value) for key, value in table.items()}
