"""The settings of a pipeline, and what is said about a wrong one."""

import difflib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from fluxline.analysis.functions import Reference, resolve
from fluxline.analysis.pairs import Channel, check_channels, check_pairs
from fluxline.errors import InvalidError
from fluxline.outputs import PICTURES, check_ending

FOUR_SPECTRA = ("power", "coherence", "phase", "correlation")
OF_PAIRS = (*FOUR_SPECTRA, "phase_locking")
ANALYSES = (*OF_PAIRS, "spectrogram", "maps", "statistics")
SCORES = ("rms", "kurtosis")
_LARGEST = 2**40


def _suggestion(word: object, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(str(word).strip().lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."


def _one_of(choices: Sequence[str]) -> BeforeValidator:
    def check(value: object) -> str:
        word = str(value).strip().lower().replace("-", "_").replace(" ", "_")
        if word not in choices:
            raise ValueError(f"{value!r} is unknown. {_suggestion(value, choices)}")
        return word

    return BeforeValidator(check)


def _ending_in(endings: Sequence[str]) -> AfterValidator:
    return AfterValidator(lambda path: check_ending(path, endings))


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _listed(value: object) -> object:
    """One item stands for a list of one."""
    return [value] if isinstance(value, str) or callable(value) else value


def _interval(value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, () if isinstance(value, str) else value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise ValueError(f"{value!r} is not two rising numbers. Write it as [from, to].")
    return low, high


def _frequencies(value: Any) -> tuple[float, float]:
    low, high = _interval(value)
    if low < 0:
        raise ValueError(f"{low:g} Hz is negative. Begin at 0 or above.")
    return low, high


def _target(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
        raise ValueError("Give a folder, or https://host:port/run.")
    return str(os.fspath(value))


def _function(value: object) -> Reference:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError(f"{value!r} is no function. Write it as 'file.py:name'.")
    resolve(value)
    return value


def _score(value: object) -> Reference:
    if not isinstance(value, str) or ":" in value:
        return _function(value)
    if (word := value.strip().lower()) not in SCORES:
        raise ValueError(
            f"{value!r} is no score, and no 'file.py:name'. {_suggestion(word, SCORES)}"
        )
    return word


def _with_kind(value: object) -> object:
    return {"kind": value} if isinstance(value, str) else value


Count = Annotated[int, BeforeValidator(_plain), Field(ge=1, le=_LARGEST, strict=True)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Band = Annotated[tuple[float, float], PlainValidator(_frequencies)]
Channels = Annotated[tuple[Channel, ...], PlainValidator(check_channels)]
Target = Annotated[str, PlainValidator(_target)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Preprocess(_Table):
    """Applied in this order."""

    normalize: bool | None = None
    detrend: Positive | None = None
    bandpass: Band | None = None
    transition: Positive | None = None
    decimate: Count = 1
    svd: Count | None = None


class Triage(_Table):
    score: Annotated[Reference, PlainValidator(_score)] = "rms"
    threshold: Annotated[float, Field(allow_inf_nan=False)]


class Execution(_Table):
    kind: Annotated[str, _one_of(["local", "processes", "mpi", "dask"])] = "local"
    workers: Annotated[Count, Field(le=100_000)] | None = None
    threads: Count = 1
    address: str | None = None
    scheduler_file: Path | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.address or self.scheduler_file) and "kind" not in self.model_fields_set:
            raise ValueError('Only Dask has a scheduler. Add kind = "dask".')
        return self


class Settings(_Table):
    """The keys of a pipeline. `docs/pipelines.md` says what each means."""

    source: Target
    results: Target
    invite: Path | None = None
    timeout: Annotated[float, Field(ge=0)] | None = None

    signal: str | None = None
    rate: Positive | None = None
    channels: Channels | None = None
    bad_channels: Channels = ()
    time: Annotated[tuple[float, float], PlainValidator(_interval)] | None = None
    chunk: Count | None = None
    preprocess: Preprocess = Preprocess()
    triage: Triage | None = None

    analyses: Annotated[tuple[Annotated[str, _one_of(ANALYSES)], ...], BeforeValidator(_listed)] = (
        FOUR_SPECTRA
    )
    functions: Annotated[
        tuple[Annotated[Reference, PlainValidator(_function)], ...], BeforeValidator(_listed)
    ] = ()
    nfft: Annotated[Count, Field(ge=2)] = 512
    overlap: Annotated[int, BeforeValidator(_plain), Field(ge=0, strict=True)] | None = None
    pairs: Annotated[tuple[tuple[Channel, Channel], ...], PlainValidator(check_pairs)] | None = None
    bands: dict[str, Band] = Field(default_factory=dict)
    store: Annotated[Literal["bands", "frequencies"], _one_of(["bands", "frequencies"])] = "bands"
    reference: Channels | None = None
    average: Count = 1

    executor: Annotated[Execution, BeforeValidator(_with_kind)] = Execution()
    size_limit: ByteSize | None = None
    summary: Annotated[Path, _ending_in(PICTURES)] | None = None
    timeline: Annotated[Path, _ending_in([*PICTURES, ".csv"])] | None = None

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InvalidError("\n".join(map(_explain, error.errors()))) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shared_samples >= self.nfft:
            raise ValueError(f"overlap: It must be less than nfft, which is {self.nfft}.")
        if self.channels is not None and self.pairs is not None:
            raise ValueError("pairs: Give channels or pairs, not both.")
        if self.channels == ():
            raise ValueError("channels: It is empty. List some, as in 0-7,12.")
        if "maps" in self.analyses and not self.reference:
            raise ValueError('reference: The maps need one, as in reference = "GT1204".')
        if "maps" in self.analyses and not self.bands:
            raise ValueError("bands: The maps need one, as in bands = { mode = [20e3, 40e3] }.")
        if not (self.wanted or self.functions or self.triage):
            raise ValueError(f"analyses: It is empty. There are: {', '.join(ANALYSES)}.")
        return self

    @property
    def shared_samples(self) -> int:
        return self.nfft // 2 if self.overlap is None else self.overlap

    @property
    def wanted(self) -> tuple[str, ...]:
        """The analyses, with those that the summary draws."""
        drawn = ("spectrogram", "statistics") if self.summary else ()
        return tuple(name for name in ANALYSES if name in (*self.analyses, *drawn))

    @property
    def keeps_steps(self) -> bool:
        """Whether each step of results is one whole step of the source."""
        return self.chunk is None and self.time is None and self.average == 1


def _tables() -> dict[str, list[str]]:
    """The keys of each table. The top level's name is empty."""
    tables = {"": list(Settings.model_fields)}
    for name, field in Settings.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, _Table):
                tables[name] = list(kind.model_fields)
    return tables


def _explain(error: Mapping[str, Any]) -> str:
    """One line: the key, what is wrong with it, and what to write instead."""
    path, tables = [part for part in error["loc"] if isinstance(part, str)], _tables()
    table, key = ".".join(path[:-1]), "".join(path[-1:])
    homes = [name for name, keys in tables.items() if key in keys and name != table]
    if homes and (error["type"] == "extra_forbidden" or (table == "bands" and "" in homes)):
        problem = f"It belongs {f'in [{homes[0]}]' if homes[0] else 'above the first [table]'}."
    elif error["type"] == "extra_forbidden":
        problem = f"There is no such key. {_suggestion(key, tables[table])}"
    elif error["type"] == "missing":
        problem = "It is missing, and has no default. Add it."
    elif error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] == "model_type":
        problem = f"Make it a table, with keys among: {', '.join(tables[key])}."
    else:
        problem = f"{error['msg'].replace('Input', 'It', 1)}, not {error['input']!r:.80}."
    return f"{'.'.join(path)}: {problem}" if path else problem
