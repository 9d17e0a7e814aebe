"""Chooses the signals and their time axis, or says which option would settle it."""

import shlex
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fluxline.errors import InvalidError
from fluxline.sources import names
from fluxline.sources.contents import SMALL_SIZE, Contents, Location, Variable
from fluxline.sources.time_axes import can_be_time, find_time_axes, nearest_times, possible_axes
from fluxline.sources.units import stated_clock, time_unit
from fluxline.sources.windows import same_values

_FEW_SAMPLES = 16
"""A shorter time base, such as a list of triggers, is no rival to a longer one."""


class Pick(NamedTuple):
    """The variables that make up one signal."""

    members: list[Variable]
    is_stack: bool


@dataclass(frozen=True)
class Choice:
    picks: list[Pick]
    axes: list[int]
    """The time axis of each pick's members."""
    time: Variable | None
    samples: int

    @cached_property
    def home(self) -> Location:
        """The innermost group that holds every signal."""
        return names.shared_start(member.group for pick in self.picks for member in pick.members)


class Chooser:
    def __init__(self, contents: Contents, time: str | None, time_axis: int | None) -> None:
        self._contents = contents
        self._time_axis = time_axis
        self._times = find_time_axes(contents)
        self._given_time = None if time is None else self._named_time(time)
        if self._given_time and self._given_time not in self._times:
            self._times.append(self._given_time)
        self._originals: dict[Variable, Variable] = {}

    def choose(self, patterns: Sequence[str]) -> Choice:
        picks = [self._pick(each) for each in dict.fromkeys(patterns)] or self._detect()
        members = [member for pick in picks for member in pick.members]
        if self._given_time is None:
            self._require_one(self._by_time_base(members))
        time = self._given_time or self._only_time_of(members[0])
        axes = [self._axis_of(pick.members[0], time) for pick in picks]
        return Choice(picks, axes, time, members[0].shape[axes[0]])

    def _named_time(self, name: str) -> Variable:
        time = names.named(self._contents, name)
        if time is None:
            names.refuse_unreadable(self._contents, name)
            raise names.not_found(self._contents, "--time", name)
        if not can_be_time(time):
            raise self._error(f"--time needs a vector of real numbers, not {self._describe(time)}.")
        return time

    def _pick(self, pattern: str) -> Pick:
        exact = names.named(self._contents, pattern)
        members = [exact] if exact else names.matching(self._contents, pattern)
        if exact is None:
            members = [each for each in members if self._can_be_signal(each)]
        if not members:
            raise names.not_found(self._contents, "--signal", pattern)
        first = members[0]
        if not (first.is_numeric and first.shape and first.size):
            raise self._error(f"--signal needs an array of numbers, not {self._describe(first)}.")
        if odd := names.odd_one_out(self._contents, members):
            raise self._error(
                f"--signal {shlex.quote(pattern)} cannot stack {self._describe(first)} with "
                f"{self._describe(odd)}. Narrow the pattern, or give each its own --signal."
            )
        return Pick(members, is_stack=exact is None)

    def _can_be_signal(self, variable: Variable) -> bool:
        is_array = variable.is_numeric and variable.size > 1
        return is_array and not variable.is_scale and variable not in self._times

    def _detect(self) -> list[Pick]:
        """Every signal on the file's one time base, or on the one that --time names."""
        bounds = {str(time.attrs.get("bounds")) for time in self._times}
        arrays = [
            each
            for each in self._contents.variables
            if self._can_be_signal(each) and each.leaf not in bounds
        ]
        if not arrays:
            raise self._error("There is no signal to send: it takes an array of numbers.")
        if self._given_time is None:
            signals = self._require_one(self._rivals(self._by_time_base(arrays)))
        else:
            signals = self._sampled_on(self._given_time, arrays)
        families = names.families(self._contents, signals)
        for family in families:
            if len(family) > 1:
                names.refuse_unreadable(self._contents, self._pattern(family))
        return [Pick(family, len(family) > 1) for family in _without_copies(families)]

    def _sampled_on(self, time: Variable, arrays: list[Variable]) -> list[Variable]:
        fitting = [each for each in arrays if time.size in each.shape]
        if not fitting:
            raise self._error(f"No signal has the length of --time {self._describe(time)}.")
        original = self._original(time)
        return [each for each in fitting if original in self._times_of(each)] or fitting

    def _by_time_base(self, arrays: list[Variable]) -> list[list[Variable]]:
        bases: dict[Hashable, list[Variable]] = defaultdict(list)
        for array in arrays:
            times = tuple(self._times_of(array))
            bases[times or (self._samples(array), stated_clock(self._contents, array))].append(
                array
            )
        return list(bases.values())

    def _rivals(self, bases: list[list[Variable]]) -> list[list[Variable]]:
        """Leave out the arrays that merely describe the others.

        One with no time axis is still a rival if it is the bulk of the file, or if it is long
        and a rate could apply to it.
        """
        timed = [base for base in bases if self._times_of(base[0])]
        timed = [base for base in timed if self._samples(base[0]) >= _FEW_SAMPLES] or timed
        main = max(timed or bases, key=_total_size)

        def is_rival(base: list[Variable]) -> bool:
            if base is main or base in timed:
                return True
            if _total_size(base) >= _total_size(main):
                return not timed or _total_size(base) > SMALL_SIZE
            has_rate = stated_clock(self._contents, base[0]).rate is not None
            return self._samples(base[0]) > SMALL_SIZE and (has_rate or not timed)

        return list(filter(is_rival, bases))

    def _require_one(self, bases: list[list[Variable]]) -> list[Variable]:
        if len(bases) == 1:
            return bases[0]
        choices = names.indented([self._option_for(base) for base in bases])
        raise self._error(
            f"The signals are on {len(bases)} time bases, and a run has one. "
            f"Choose with one of:\n{choices}"
        )

    def _option_for(self, base: list[Variable]) -> str:
        families = names.families(self._contents, base)
        options = [f"--signal {shlex.quote(self._pattern(family))}" for family in families]
        if times := self._times_of(base[0]):
            if not all(map(self._has_exact_pattern, families)):
                options.clear()  # --time alone chooses the same signals.
            options.append(f"--time {shlex.quote(self._contents.name(times[0].location))}")
        elif stated_clock(self._contents, base[0]).rate is None:
            options.append("--rate HZ")
        return " ".join(options)

    def _has_exact_pattern(self, family: list[Variable]) -> bool:
        return len(family) == 1 or names.matching(self._contents, self._pattern(family)) == family

    def _times_of(self, signal: Variable) -> list[Variable]:
        times = self._times
        if (axis := self._given_axis(signal)) is not None:
            times = [time for time in times if time.size == signal.shape[axis]] or times
        return list(dict.fromkeys(map(self._original, nearest_times(signal, times))))

    def _only_time_of(self, signal: Variable) -> Variable | None:
        times = self._times_of(signal)
        if len(times) > 1:
            options = [f"--time {shlex.quote(self._contents.name(t.location))}" for t in times]
            raise self._error(
                f"Several time axes fit {self._describe(signal)}. "
                f"Choose with one of:\n{names.indented(options)}"
            )
        return times[0] if times else None

    def _original(self, time: Variable) -> Variable:
        """One time axis that stands for all its copies, as when each channel has its own."""
        if time not in self._originals:
            copied = (
                other
                for other in dict.fromkeys(self._originals.values())
                if time_unit(self._contents, other) == time_unit(self._contents, time)
                and same_values(other, time)
            )
            self._originals[time] = next(copied, time)
        return self._originals[time]

    def _given_axis(self, signal: Variable) -> int | None:
        """--time-axis, where the signal has such an axis."""
        rank = len(signal.shape)
        if self._time_axis is None or not -rank <= self._time_axis < rank:
            return None
        return self._time_axis % rank

    def _samples(self, signal: Variable) -> int:
        if times := self._times_of(signal):
            return times[0].size
        axis = self._given_axis(signal)
        return signal.shape[possible_axes(signal, None)[0] if axis is None else axis]

    def _axis_of(self, signal: Variable, time: Variable | None) -> int:
        axes = possible_axes(signal, time)
        if self._time_axis is not None and len(signal.shape) > 1:
            if (axis := self._given_axis(signal)) is None:
                raise self._error(
                    f"--time-axis {self._time_axis} is no axis of {self._describe(signal)}. "
                    f"Give one from 0 to {len(signal.shape) - 1}."
                )
            axes = [axis] if time is None or signal.shape[axis] == time.size else []
        if time is not None and not axes:
            raise self._error(
                f"The time axis {self._describe(time)} does not fit {self._describe(signal)}. "
                "Check --signal, --time and --time-axis."
            )
        if len(axes) > 1:
            options = " or ".join(f"--time-axis {axis}" for axis in axes)
            raise self._error(
                f"Time could run along several axes of {self._describe(signal)}. Give {options}."
            )
        return axes[0]

    def _pattern(self, family: list[Variable]) -> str:
        return names.family_pattern(self._contents, family)

    def _describe(self, variable: Variable) -> str:
        return names.describe(self._contents, [variable])

    def _error(self, problem: str) -> InvalidError:
        return names.undecided(self._contents, problem)


def _total_size(variables: list[Variable]) -> int:
    return sum(variable.size for variable in variables)


def _without_copies(families: list[list[Variable]]) -> list[list[Variable]]:
    """Drop further links to an array, and copies of a multichannel array under its own name.

    Equal vectors stay: two dead channels are still two channels.
    """
    seen = {member.identity for family in families if len(family) > 1 for member in family}
    namesakes: dict[str, list[Variable]] = defaultdict(list)

    def is_new(variable: Variable) -> bool:
        others = [] if variable.is_vector else namesakes[variable.leaf]
        if variable.identity in seen or any(same_values(variable, other) for other in others):
            return False
        seen.add(variable.identity)
        others.append(variable)
        return True

    return [family for family in families if len(family) > 1 or is_new(family[0])]
