"""Finds variables by name or pattern, and lists them for a user who has to choose."""

import glob
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from fluxline.errors import InvalidError, NotFoundError
from fluxline.sources.contents import NUMBER, Contents, Location, Variable

_MAX_LISTED = 40


def named(contents: Contents, name: str) -> Variable | None:
    """The variable with exactly this name. The leading slash of a path is optional."""
    name = _as_listed(contents, name)
    return next((each for each in contents.variables if contents.name(each.location) == name), None)


def matching(contents: Contents, pattern: str) -> list[Variable]:
    """The variables that match a glob, with ch2 before ch10."""
    refuse_unreadable(contents, pattern)
    pattern = _as_listed(contents, pattern)
    found = [v for v in contents.variables if fnmatchcase(contents.name(v.location), pattern)]
    return sorted(found, key=_natural_order)


def refuse_unreadable(contents: Contents, pattern: str) -> None:
    """Raise if the glob may cover something unreadable, rather than lose a channel."""
    pattern = _as_listed(contents, pattern)
    parts = pattern.removeprefix(contents.root).split(contents.separator)
    for location, reason in contents.unreadable.items():
        name = contents.name(location)
        if fnmatchcase(name, pattern) or (
            len(location) < len(parts) and all(map(fnmatchcase, location, parts))
        ):
            raise InvalidError(f"Cannot read {name} in {contents.path}: {reason}.")


def not_found(contents: Contents, option: str, name: str) -> NotFoundError:
    return NotFoundError(
        f"{option} {shlex.quote(name)} names no array in {contents.path}.\n{listing(contents)}"
    )


def undecided(contents: Contents, problem: str) -> InvalidError:
    return InvalidError(f"{contents.path}: {problem}\n{listing(contents)}")


def families(contents: Contents, variables: Iterable[Variable]) -> list[list[Variable]]:
    """Group the vectors that are alike but for a number in their names, such as ch1 and ch2."""
    by_name: dict[Location, list[Variable]] = defaultdict(list)
    for variable in variables:
        by_name[tuple(contents.numbering.sub("0", part) for part in variable.location)].append(
            variable
        )
    grouped = []
    for members in by_name.values():
        if members[0].is_vector and odd_one_out(contents, members) is None:
            grouped.append(sorted(members, key=_natural_order))
        else:
            grouped += [[member] for member in members]
    return grouped


def odd_one_out(contents: Contents, variables: Sequence[Variable]) -> Variable | None:
    """The first that differs from those before it in shape, type or units."""
    kinds = [(each.shape, each.dtype.name, contents.units(each)) for each in variables]
    return next((v for v, kind in zip(variables, kinds, strict=True) if kind != kinds[0]), None)


def family_pattern(contents: Contents, family: Sequence[Variable]) -> str:
    """What --signal takes to choose this family."""
    if len(family) == 1:
        return contents.name(family[0].location)
    split = (contents.numbering.split(contents.name(each.location)) for each in family)
    return "".join(map(_glob_for, zip(*split, strict=True)))


def _glob_for(pieces: Sequence[str]) -> str:
    if len(set(pieces)) == 1:
        return glob.escape(pieces[0])
    return "[0-9]*" if all(map(str.isdigit, pieces)) else "*"


def describe(contents: Contents, family: Sequence[Variable]) -> str:
    first = family[0]
    count = f"{len(family)} x " if len(family) > 1 else ""
    kind = "text" if first.dtype.kind in "SU" else first.dtype.name
    units = contents.units(first)
    text = f"{family_pattern(contents, family)}  {count}{first.shape} {kind}"
    return f"{text} [{units}]" if units else text


def describe_all(contents: Contents, variables: Iterable[Variable]) -> list[str]:
    """A line on each family of these arrays, largest first, then on all that is unreadable."""
    arrays = families(contents, [each for each in variables if each.size != 1])
    arrays.sort(key=lambda family: -len(family) * family[0].size)
    return [describe(contents, family) for family in arrays] + [
        f"{contents.name(location)}  unreadable: {reason}"
        for location, reason in contents.unreadable.items()
    ]


def listing(contents: Contents) -> str:
    lines = describe_all(contents, contents.variables)
    return f"The file holds:\n{indented(lines)}" if lines else "The file holds no arrays."


def indented(lines: Sequence[str]) -> str:
    rest = [f"and {len(lines) - _MAX_LISTED} more"] if len(lines) > _MAX_LISTED else []
    return "\n".join(f"  {line}" for line in [*lines[:_MAX_LISTED], *rest])


def shared_start(locations: Iterable[Location]) -> Location:
    """The longest beginning that the locations share."""
    shared = []
    for parts in zip(*locations, strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return tuple(shared)


def _as_listed(contents: Contents, name: str) -> str:
    name = contents.root + name.removeprefix(contents.root)
    return name.lower() if contents.ignores_case else name


def _natural_order(variable: Variable) -> list[list[int | str]]:
    return [
        [int(piece) if index % 2 else piece for index, piece in enumerate(NUMBER.split(part))]
        for part in variable.location
    ]
