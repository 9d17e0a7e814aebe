"""A view: what to draw and how. It is the part of the page's link after the `#`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import parse_qsl

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from fluxline.errors import InvalidError

Plot = Literal["trace", "image", "mesh", "particles", "signal", "channels", "spectra", "values"]
Colours = Literal["viridis", "magma", "cividis", "gray", "RdBu_r", "twilight"]
COLOURS: tuple[str, ...] = get_args(Colours)
AT = "at."
"""Before a dimension's name, it makes the key of the index at which that dimension is cut."""


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("the first number must be the smaller")
    return ends


def _below(path: str) -> str:
    if path and any(part in ("", ".", "..") or "\0" in part for part in path.split("/")):
        raise ValueError("it must be a path below the target")
    return path


Interval = Annotated[
    tuple[float, float],
    BeforeValidator(lambda ends: ends.split(",") if isinstance(ends, str) else ends),
    AfterValidator(_rising),
]


class View(BaseModel):
    """Whatever is None is chosen to suit the data. `docs/viewing.md` lists the meanings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    run: Annotated[str, AfterValidator(_below)] = ""
    variable: str | None = None
    plot: Plot | None = None
    step: int | None = None
    position: int | None = None
    """Among the steps, as the page's slider counts. It overrides `step`."""
    x: str | None = None
    y: str | None = None
    tint: str | None = None
    at: dict[str, int] = {}
    channel: int | None = None
    frequency: float | None = None
    colours: Colours | None = None
    log: bool | None = None
    low: float | None = None
    high: float | None = None
    xlim: Interval | None = None
    ylim: Interval | None = None

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> Self:
        at = {key.removeprefix(AT): value for key, value in keys.items() if key.startswith(AT)}
        others = {key: value for key, value in keys.items() if not key.startswith(AT)}
        try:
            return cls.model_validate({"at": at} | others)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                reason = "there is no such key"
            raise InvalidError(f"The view's {fault['loc'][0]!r} is wrong: {reason}.") from None


def link_keys(link: str) -> dict[str, str]:
    """The view in a link, or in its part after the `#`. The page's key is no part of it."""
    return {key: value for key, value in parse_qsl(link.strip().split("#")[-1]) if key != "key"}
