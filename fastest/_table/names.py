"""What a column's name says that it holds, and in which unit."""

import math
import re
import unicodedata
from typing import NamedTuple

# The quantity that a part belongs to, as in "Z Real", "Eps'" and "Re(Z)"
_BEFORE, _AFTER = r"(?:[^\W_]+[ _.]|z|zs|y|eps|ε)?", r"[ _.]?(?:part|teil|[zy]|eps|ε)?"
_END_OF_WORD, _BEFORE_UNIT = r"(?![^\W_]|')", r" ?(?:$|[(\[/_])"
_IN_OHMS = r" ?[(\[/] ?[km]?(?:ohm|ω)"  # It makes R and X a resistance and a reactance.

# The first that matches the start of a name, in lower case and without a sign, is its role.
_ROLES = {
    "time": rf"(?:t|tau|(?:elapsed[ _])?time|elapsed|zeit|lag|delay){_BEFORE_UNIT}",
    "x": rf"x(?!{_IN_OHMS}){_BEFORE_UNIT}",
    "frequency": rf"f{_BEFORE_UNIT}"
    rf"|(?:applied )?(?:frq|fr[eé]q(?:uenc[ye]|uenz)?)(?:.?hz)?{_END_OF_WORD}",
    "angular frequency": rf"(?:ω|omega|ang(?:ular|\.)?[ _]?freq\w*|kreisfrequenz){_END_OF_WORD}",
    # Im(Z) or Zimag; Z''; Z2 or Eps2
    "imaginary": rf"{_BEFORE}im(?:ag|g|aginary|aginär)?{_AFTER}{_END_OF_WORD}|[^\W_]+ ?''"
    rf"|(?:z|eps|ε|impedance )_?[2i]{_BEFORE_UNIT}|x{_IN_OHMS}",
    # Re(Z) or Zreal; Z'; Z1 or Eps1
    "real": rf"{_BEFORE}re(?:al)?{_AFTER}{_END_OF_WORD}|[^\W_]+ ?'(?!\w)"
    rf"|(?:z|eps|ε|impedance )_?[1r]{_BEFORE_UNIT}|r{_IN_OHMS}",
    "phase": rf"{_BEFORE}(?:phase|phz|phi|theta|angle|arg|φ|θ){_AFTER}{_END_OF_WORD}",
    # Mod(Z) or Zmod; |Z|; Z/Ohm
    "modulus": rf"{_BEFORE}(?:mod|modulus|mag|magnitude|abs|betrag){_AFTER}{_END_OF_WORD}|\|\w+\|"
    rf"|(?:z|impedance){_BEFORE_UNIT}",
    "well": r"[a-p](?:0?[1-9]|1\d|2[0-4])$",  # A1 to P24
}
# Each unit in Hz or in radians, as it may stand in a name or below it. The first to match counts.
_FREQUENCIES = {
    "(?i:(?<![km])rad(?:ians?)?)": 0.5 / math.pi,
    "mHz|мГц": 1e-3,
    r"(?i:khz|\bk hz)|кГц": 1e3,
    r"MHz|\bM Hz|МГц": 1e6,
    r"(?i:ghz|\bg hz)|ГГц": 1e9,
    "(?i:(?<![a-z])hz|(?<=[fqy])hz)|Гц": 1.0,  # Also as in FreqHz, but not after another prefix
}
_ANGLES = {"(?i:deg(?:rees?)?|grad)|°": math.pi / 180, "mrad": 1e-3, "(?i:rad(?:ians?)?)": 1.0}

_MINUS = re.compile(r"\s*(?:[-−–]|(?:neg|minus)(?![a-z])[._]?)\s*")
_IMPEDANCE = re.compile(r"^z(?!\d|ce|we)|\b(?:re|im)?z\b|^impedance")  # Not Z2, Zce or Zwe
_PRIMES = str.maketrans({"′": "'", "’": "'", "`": "'", '"': "''", "”": "''"})


class Meaning(NamedTuple):
    role: str  # A key of _ROLES, or ""
    is_negated: bool
    is_impedance: bool  # Exports list admittance and other spectra beside it.


def meaning(name: str) -> Meaning:
    text = unicodedata.normalize("NFKC", name[:80].replace("´", "'")).translate(_PRIMES).lower()
    minus = _MINUS.match(text)
    text = text[minus.end() if minus else 0 :].strip()
    role = next((role for role, pattern in _ROLES.items() if re.match(pattern, text)), "")
    return Meaning(role, bool(minus), bool(_IMPEDANCE.search(text)))


def in_hertz(label: str) -> float | None:
    """The size of the unit of frequency in a name and its unit, if they have one."""
    return _size(label, _FREQUENCIES)


def in_radians(label: str) -> float | None:
    return _size(label, _ANGLES)


def _size(label: str, units: dict[str, float]) -> float | None:
    found = (unit for unit in units if re.search(rf"(?:{unit})(?![a-zA-Z])", label))
    return units.get(next(found, ""))
