"""One line of text: its cells, and what each of them is."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import repeat

from fastest._errors import quoted

# A cell's kind is a letter, so that a line's kinds are a string.
NUMBER, MISSING, WORD = "n", "m", "w"
MISSPELT = "s"  # Plainly one number, in a form that we do not read: 1.234,5 or (3)
JUNK = "j"  # Probably meant as a number: 1.2.3 or O.5

SPACES = " "  # As a delimiter, any run of spaces and tabs
DELIMITERS = ("\t", ";", ",", SPACES)
_MISSING_WORDS = ("", "nan", "-nan", "+nan", "na", "n/a", "#n/a", "null", "none")

_EXPONENT = r"(?:[eEdD][-+−]?\d+)?"
_NUMBERS = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}|(?i:inf(?:inity)?))"
    )
    for mark in ".,"
}
_THOUSANDS = r"[1-9]\d{0,2}(?:[.,'’\s]\d{3})+"
_ANY_NUMBER = re.compile(rf"[-+−–(]?(?:{_THOUSANDS}|\d+|(?=[.,]\d))(?:[.,]\d+)?{_EXPONENT}[-)]?")
MONTH = (
    r"(?i:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|apr(?:il)?|may|jun[ei]?|jul[iy]?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_AMOUNT = r"\d+(?:[.,]\d+)?"
# A date, a time of day, both, or a duration such as 1.02:30:00 or 1 h 30 min. Its kind is WORD.
TIME = re.compile(
    r"(?=.)(?P<date>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    rf"|(?:\d\d?[- ]{MONTH}|{MONTH} \d\d?),?[- ]\d\d(?:\d\d)?)?"
    r"(?:(?(date)(?:T|,? +))(?:(?P<days>\d+)(?:\.| days?,? ))?"
    r"(?P<hours>\d+):(?P<minutes>\d\d(?:[.,]\d+)?)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?"
    r"(?:[ \u00a0\u202f]?(?P<half>[AaPp])[Mm])?(?:Z|(?P<zone>[-+]\d\d):?(?P<zone_minutes>\d\d))?)?"
    rf"|(?=\d)(?:(?P<h>{_AMOUNT}) ?h ?)?(?:(?P<min>{_AMOUNT}) ?min ?)?(?:(?P<s>{_AMOUNT}) ?s)?",
    re.ASCII,
)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_LIKE_A_NUMBER = re.compile(r"[-+−(<>~]*(?:[OolI]?\d*[.,])?\d(?!.*[^\W\d]{3})")
_COMMENT = re.compile(r"\s*(?:#(?![Nn]/[Aa]|[A-Z/0]+[!?])|%(?![,;\t])|//)")
_FEWER_DIGITS = str.maketrans("23456789", "1" * 8)
_TO_PYTHON = str.maketrans(",−dD", ".-ee")


def line_end(text: str, start: int) -> int:
    end = text.find("\n", start)
    return len(text) if end < 0 else end


def split(line: str, delimiter: str) -> list[str]:
    """The cells, without their quotes and outer spaces."""
    try:
        row = next(_rows([line], delimiter))
    except csv.Error:  # A long line without this delimiter is over the limit for a cell.
        row = [line]
    return [cell.strip() for cell in row]


def column(lines: list[str], delimiter: str, k: int) -> list[str]:
    """Cell k of each line, or "". A stray quote must not swallow the next line."""
    closed = (line.replace('"', "") if line.count('"') % 2 else line for line in lines)
    return [row[k].strip() if k < len(row) else "" for row in _rows(closed, delimiter)]


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip(" ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def joined(rows: Iterable[Iterable[str]]) -> str:
    """As CSV."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def kinds(row: list[str], decimal: str = ".") -> str:
    shapes = "\n".join(row).translate(_FEWER_DIGITS).split("\n")  # So that most are in the cache
    return "".join(map(kind, shapes[: len(row)], repeat(decimal)))


@lru_cache(maxsize=4096)
def kind(cell: str, decimal: str) -> str:
    if _NUMBERS[decimal].fullmatch(cell):
        return NUMBER
    if cell.lower() in _MISSING_WORDS:
        return MISSING
    if _ANY_NUMBER.fullmatch(cell):
        return MISSPELT
    if _SPREADSHEET_ERROR.fullmatch(cell) or (_LIKE_A_NUMBER.match(cell) and not _is_dated(cell)):
        return JUNK
    return WORD


def value(cell: str, its_kind: str) -> float:
    return float(cell.translate(_TO_PYTHON)) if its_kind == NUMBER else math.nan


def numerals(kinds: str) -> int:
    """How many cells are plainly numbers, readable or not."""
    return kinds.count(NUMBER) + kinds.count(MISSPELT)


def is_time(cell: str) -> bool:
    return bool(TIME.fullmatch(cell))


def _is_dated(cell: str) -> bool:
    match = TIME.match(cell)
    return bool(match and match[0]) or is_time(cell)


def is_solid(row: list[str], kinds: str) -> bool:
    """Whether it can only be data: `Gain 40` is not, and `1:30:00 40` is."""
    if (count := numerals(kinds)) != 1:
        return count > 1
    return not (WORD in kinds or JUNK in kinds) or any(map(is_time, row))


def starts_with_number(text: str) -> bool:
    return bool(numerals(kinds(text.split()[:1])))


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def may_be_thousands(cell: str) -> bool:
    return bool(re.fullmatch(rf"[-+−]?{_THOUSANDS}", cell))


def complaint(cell: str, decimal: str) -> str:
    """Why this cell is not read as a number, and the mend."""
    marks = {".": "point", ",": "comma"}
    other = "," if decimal == "." else "."
    if kind(cell, decimal) != MISSPELT:
        mend = f"correct it, or pass `missing={shown(cell)}` to skip it"
        return f"{shown(cell)} is not a number; {mend}"
    if cell[0] in "(–" or cell[-1] in "-)":
        return f"{shown(cell)} is not a number; write a negative one with - before it"
    if kind(cell, other) == NUMBER and not may_be_thousands(cell):
        return (
            f"{shown(cell)} has a decimal {marks[other]}, but the table is read with a decimal "
            f"{marks[decimal]}; use one of them throughout"
        )
    return f"{shown(cell)} seems to have a thousands separator; save the numbers without one"


def shown(text: str) -> str:
    """The user's text, short and safe enough for a message."""
    return quoted(text if len(text) <= 40 else f"{text[:37]}...")
