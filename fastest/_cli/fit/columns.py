"""Which columns to fit: those that the options name, and others where one choice makes sense."""

from argparse import Namespace
from typing import NamedTuple, NoReturn

from fastest._cli.inputs import Source
from fastest._table.names import meaning

_FREQUENCIES = ("frequency", "angular frequency")


class Columns(NamedTuple):
    """Counted from 0. `t` is empty if --dt gives the times. `imag` may hold a phase."""

    t: list[int]
    v: list[int]
    imag: list[int]
    sigma: list[int]


def is_spectrum(names: list[str]) -> bool:
    """Whether a table with these names can be one of impedance."""
    return any(meaning(name).role in _FREQUENCIES for name in names)


def choose_columns(source: Source, options: Namespace) -> Columns:
    sigma = [options.sigma_column] if options.sigma_column else []
    columns = Columns(*map(source.find, (options.t, options.v, options.imag, sigma)))
    if options.model.name == "debye":
        columns = _completed(source, _named_in_spectrum(source, columns), options)
    else:
        columns = _completed(source, _named_in_curve(source, columns, options), options)
    t, v, imag, _ = columns
    if len(imag) not in (0, len(v)) or len(columns.sigma) > 1:
        source.refuse("give one --imag for each --v, and at most one --sigma-column")
    if twice := {*t} & {*v, *imag} | {*v} & {*imag}:
        source.refuse(f"column {source.label(min(twice))} is given for two of --t, --v and --imag")
    if shared := [key for key in options.t if len(source.table._named(key)) > 1]:
        source.ask("--t by number", f"several columns are named {shared[0]!r}")
    if len(v) == 1:
        source.require_values(v[0])
    return columns


def _named_in_spectrum(source: Source, given: Columns) -> Columns:
    """With the frequency and the two parts, as far as their names tell."""
    free = unused(source, given)
    t = given.t or _only(source, free, "frequency") or _only(source, free, "angular frequency")
    pairs = [
        (given.v or _only(source, free, first), given.imag or _only(source, free, second))
        for first, second in (("real", "imaginary"), ("modulus", "phase"))
    ]
    if source.named(given.v, "modulus") or source.named(given.imag, "phase"):
        pairs.reverse()
    v, imag = max(pairs, key=lambda pair: sum(map(bool, pair)))
    return Columns(t, v, imag, given.sigma)


def _named_in_curve(source: Source, given: Columns, options: Namespace) -> Columns:
    """With the data, if they are named as complex parts or as wells, or are all the other rows."""
    free = unused(source, given)
    if options.dt and not given.t and len(free) > (not given.v) and source.is_index(free[0]):
        given = given._replace(t=[free.pop(0)])  # It counts the channels.
    if given.v or given.imag:
        return given
    real, imag = _only(source, free, "real"), _only(source, free, "imaginary")
    if real and imag:
        return given._replace(v=real, imag=imag)
    if len(wells := source.named(free, "well")) > 1 and len(wells) < len(source.filled):
        # The cycle and the temperature come before the wells, and controls among or after them.
        times = source.regressor_names(free)
        return given._replace(v=[k for k in free if k >= wells[0] and k not in times])
    if options.rows and free:
        t = given.t or ([] if options.dt else source.regressor_names(free)[:1] or free[:1])
        if t and not given.t and not _may_be_times(source, t[0]):
            source.ask("--t, or --dt", "no row holds times that are plain numbers or h:mm:ss")
        return given._replace(t=t, v=[column for column in free if column not in t])
    return given


def _may_be_times(source: Source, column: int) -> bool:
    is_well = source.meaning(column).role == "well"
    return bool(source.regressor_names([column])) or (source.is_sorted(column) and not is_well)


def _completed(source: Source, named: Columns, options: Namespace) -> Columns:
    """With the columns that are still lacking, by their places."""
    (t, v, imag, sigma), free = named, unused(source, named)
    is_complex = options.model.name == "debye"
    needs_t = not t and (is_complex or not options.dt)
    wanted = "--t, --v and --imag" if is_complex else "--t and --v"
    lacking = needs_t + (not v) + (is_complex and not imag)
    if needs_t and not source.regressor_names(free):
        for k in source.table._text:
            if k in source.table._timed or source.meaning(k).role == "time":
                source.find([f"#{k + 1}"])  # It raises, with what cannot be read there.
    if len(free) < lacking:
        for k in source.numeric:
            source.require_values(k)
        if len(source.filled) == 1 and needs_t and not is_complex:
            wanted = "--dt, the time from row to row"
        source.ask(wanted, "there are too few columns of numbers")
    if needs_t:
        column = source.named_regressor(free)
        if column is None and len(free) == lacking and _leads(source, free):
            column = free[0]
        if column is None:
            _ask(source, wanted)
        t, lacking = [column], lacking - 1
        free.remove(column)
    if 0 < lacking < len(free) and t and free[0] < t[0] and source.is_index(free[0]):
        free.pop(0)  # It numbers the rows, as pandas does.
    if 0 < lacking < len(free) or (lacking == 2 and t and min(free) < t[0]):
        _ask(source, wanted)
    return Columns(t, v or free[:1], imag or (free[-1:] if is_complex else []), sigma)


def _ask(source: Source, wanted: str) -> NoReturn:
    is_wide = len(source.numeric) > len(source.table) and not source.in_rows
    source.ask(wanted + ", or --rows if each row is a curve" * is_wide)


def unused(source: Source, columns: Columns) -> list[int]:
    taken = {column for role in columns for column in role}
    return [column for column in source.filled if column not in taken]


def _only(source: Source, among: list[int], role: str) -> list[int]:
    """The one column with this role, or else the one that is of impedance; or none."""
    found = source.named(among, role)
    if len(found) > 1:
        found = [column for column in found if source.meaning(column).is_impedance]
    return found if len(found) == 1 else []


def _leads(source: Source, free: list[int]) -> bool:
    """Whether the first column is the regressor rather than the data or an index."""
    if len(free) == 1:
        return True
    if len(free) > 2:
        return not (source.is_index(free[0]) or source.regressor_names(free[1:]))
    first, second = free
    if source.rises(first):
        # A recovery rises too, but from below zero.
        return not (
            source.rises(second) and source.values(first)[0] < 0 <= source.values(second)[0]
        )
    return not source.rises(second) and (source.is_sorted(first) or not source.is_sorted(second))
