"""How large the results will be, and whether that fits."""

import math
from contextlib import suppress

import numpy as np
from rich.filesize import decimal

from fluxline.analysis.recipe import Recipe
from fluxline.analysis.results import Layout
from fluxline.analysis.spectra import make_plan
from fluxline.errors import DeniedError, FluxlineError, InvalidError, StorageError
from fluxline.reader import Step, free_space, open_run
from fluxline.reporting import Say, counted
from fluxline.sources.layout import TOTAL_SAMPLES
from fluxline.spectral import available_memory

_ADVICE = "For smaller results, choose channels or pairs, or set bands, average or time."
_MANY_BYTES = 32_000_000
"""A step of results this large comes with advice."""
_BYTES_PER_SAMPLE = 8
_COPIES_IN_A_FILTER = 5


def expected_steps(recipe: Recipe, first: Step) -> int | None:
    """From the source's stated length, or else its steps if it has ended."""
    settings, per_step = recipe.settings, max(1, recipe.signal.samples(first))
    samples = first[recipe.signal.name].attrs.get(TOTAL_SAMPLES)
    with suppress(FluxlineError):  # The follower reports faults, when it gets to them.
        run = open_run(settings.source, invite=settings.invite)
        if run.state == "closed":
            steps = getattr(run[recipe.signal.name], "steps", ())
            samples = min(len(steps) * per_step, samples or math.inf)
    if settings.time:
        origin = float(np.nan_to_num(recipe.signal.part(first).time))
        start, stop = ((time - origin) * recipe.source_rate for time in settings.time)
        samples = max(0, min(stop, samples or math.inf) - max(start, 0))
    if samples is None or math.isinf(samples):
        return None
    return math.ceil(round(float(samples)) / (settings.chunk or per_step) / settings.average)


def worker_bytes(recipe: Recipe, layout: Layout, samples: int) -> int:
    """The memory that one worker needs for chunks of so many samples. Too much is refused."""
    settings = recipe.settings
    copies = _COPIES_IN_A_FILTER if recipe.filter.margin or settings.preprocess.svd else 1
    values = len(recipe.channels) * (samples + 2 * recipe.filter.margin)
    needed = layout.step_bytes + copies * values * _BYTES_PER_SAMPLE
    if recipe.has_spectra and needed <= available_memory():
        analysed = max(settings.nfft, samples // settings.preprocess.decimate)
        needed += make_plan(recipe, analysed).working_bytes
        if settings.average > 1:
            needed += len(recipe.pairs) * settings.nfft * _BYTES_PER_SAMPLE
    if needed > available_memory():
        raise InvalidError(
            f"One chunk needs {decimal(needed)} of memory, but {decimal(available_memory())} is "
            "available. Choose fewer channels or pairs, set bands, or lower nfft or chunk."
        )
    return needed


def announce(recipe: Recipe, layout: Layout, steps: int | None, done: int, say: Say) -> None:
    """States the size of the results, and refuses if the steps that are not done cannot fit."""
    settings, size = recipe.settings, layout.step_bytes
    pairs = f"{counted(len(recipe.pairs), 'pair')} from " if recipe.of_pairs else ""
    windows = f", in windows of {settings.nfft} samples" if recipe.has_spectra else ""
    total = f", {decimal(size * steps)} in all" if steps else ""
    total += ", and what the functions return" if recipe.functions else ""
    say(
        f"Analysing {recipe.signal.name}: {pairs}{counted(len(recipe.channels), 'channel')} at "
        f"{recipe.rate:,.10g} Hz{windows}. The results take {'at most ' * bool(settings.triage)}"
        f"{decimal(size)} a step{total}."
    )
    needed = size * max(1, (steps or 0) - done)
    if settings.size_limit is not None and size * (steps or 1) > settings.size_limit:
        raise StorageError(
            f"That is over the size_limit, {decimal(settings.size_limit)}. {_ADVICE}"
        )
    free = None
    with suppress(DeniedError):
        free = free_space(settings.results, settings.invite)
    if free is not None and needed > free:
        lack = f"They need {decimal(needed)}, but {decimal(free)} is free at {settings.results}."
        if not settings.triage or size > free:
            raise StorageError(f"{lack} {_ADVICE}")
        say(f"{lack} They fit only if triage skips {1 - free / needed:.0%} of the chunks.")
    elif size > _MANY_BYTES:
        say(_ADVICE)
