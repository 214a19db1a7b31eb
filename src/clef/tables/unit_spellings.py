"""Reading a unit as clinical systems and UCUM spell it, into pint's quantities."""

import re
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pint

# pint's own definitions are slow to load, and read `u` as daltons and `MG` as megagauss.
# Here no prefix is larger than kilo, so that case can be folded safely.
_DEFINITIONS = """
femto- = 1e-15 = f-
pico- = 1e-12 = p-
nano- = 1e-9 = n-
micro- = 1e-6 = u- = mc-
milli- = 1e-3 = m-
centi- = 1e-2 = c-
deci- = 1e-1 = d-
kilo- = 1e3 = k-
gram = [mass] = g = gm = gramme
pound = 453.59237 * gram = lb = lbav = poundus
ounce = pound / 16 = oz = ozav
metre = [length] = m = meter
inch = 0.0254 * metre = ini = inches = inchus = inchinternational
foot = 12 * inch = ft = fti = feet
squaremetre = metre ** 2 = m2 = sqm = squaremeter
litre = 1e-3 * metre ** 3 = l = liter = ls
cc = 1e-3 * litre = cm3
mm3 = 1e-6 * litre = cumm = mmcu = cmm = cubicmillimeter = cubicmillimetre
second = [time] = s = sec
minute = 60 * second = min
hour = 60 * minute = h = hr
day = 24 * hour = d
week = 7 * day = wk
mole = [substance] = mol
equivalent = [charge] = eq
osmole = [osmoles] = osm = osmol
unit = [activity] = u = iu = internationalunit = intunit
katal = 6e7 * unit = kat
pascal = [pressure] = pa
mmhg = 133.322387415 * pascal = torr = millimetermercurycolumn
cmh2o = 98.0665 * pascal = cmh20
kelvin = [temperature]; offset: 0
Celsius = kelvin; offset: 273.15
Fahrenheit = 5 / 9 * kelvin; offset: 233.15 + 200 / 9
fraction = [share] = frac
percent = 0.01 * fraction = pct
ph = [acidity]
tablet = [tablet] = tab = tbl
capsule = [capsule] = cap
packet = [packet] = pkt
"""
# A scale with an offset can be neither prefixed nor divided, so only a whole text names one.
_TEMPERATURES = {"cel": "Celsius", "degc": "Celsius", "degf": "Fahrenheit"}
_COUNTED = "cell|beat|breath|insp|resp|respiration|count|time|#"
# Applied in order. Those before the change of case are all that case decides.
_WITH_CASE = {
    r"^([munp])M(/[Ll])?$": r"\1mol/L",
    r"^MI?U/(?=[A-Z]*L$)": "mU/",  # a concentration, from a system that writes only capitals
    r"^M(I?U)\b": r"mega\1",  # a million units, or a thousandth in capitals: never converted
    r"^m([iI]?[uU])$": r"small\1",  # a dose so written may mean millions too
    r"^T/[Ll]$": "10^12/L",
}
_WITHOUT_CASE = {
    r"(^|\s)per\s": "/",
    r"\(s\)|[\s_\[\]{}]|\.$": "",
    r"^[x*]?10(?:\^|\*\*?|e\+?|\()(\d+)\)?[x*.]?": r"1e\1",
    r"^[x*]?10(3|6|9|12)(?=(?:cells)?/)": r"1e\1",  # a superscript that was lost in export
    r"[()^]": "",
    r"^(mm|cm)/?(hg|h2[o0])$": r"\1\2",
    r"^lpm$": "l/min",
    r"^(?:k|ths?|thou|thous|thousands?)(?=(?:cells)?/)": "1e3",
    r"^(?:m|mil|mill|millions?)(?=(?:cells)?/(?:ul|mcl|mm3|cumm|mmcu|cmm|microlit))": "1e6",
    r"^billions?(?=/)": "1e9",
    r"^(?:\N{DEGREE SIGN}|deg\.?|degrees?)?(c|f)(?:elsius|ahrenheit)?$": r"deg\1",
    r"^(bpm|b/min)$": "/min",
    rf"^(1e\d+)?(?:{_COUNTED})s?(?=/)": r"\1",
    r"^l/l$": "fraction",
    r"(?<=g)%$": "/dl",
    r"%": "percent",
    r"^in$": "inch",
}
_SYMBOLS = str.maketrans(
    "\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}"
    "\N{MASCULINE ORDINAL INDICATOR}\N{SUPERSCRIPT ONE}²³⁶⁹",
    "uux.\N{DEGREE SIGN}12369",
)
_TERM = re.compile(r"(\d+(?:\.\d+)?(?:e\d+)?)?(.*)", re.DOTALL)


class Term(NamedTuple):
    """A product of units, with the words among them that name no known unit."""

    quantity: Any  # a pint.Quantity
    unknown: tuple[str, ...]


class Ratio(NamedTuple):
    """A unit's two sides. They never cancel, so mg/kg and mmol/mol are not percentages."""

    top: Term
    bottom: Term


@cache
def readings(written: str) -> tuple[Ratio, ...]:
    """What a unit can mean. G/L is grams in capitals, or a count of 10^9 in much of Europe."""
    if written.replace(" ", "") in ("G/L", "G/l"):
        return readings("g/L") + readings("10^9/L")
    text = re.sub("10(?=[\N{SUPERSCRIPT ONE}²³⁶⁹])", "10^", written.strip()).translate(_SYMBOLS)
    text = _rewritten(_rewritten(text, _WITH_CASE).lower(), _WITHOUT_CASE)
    if text in _TEMPERATURES:
        return (Ratio(Term(registry().Quantity(1.0, _TEMPERATURES[text]), ()), _term("")),)
    top, _, bottom = text.partition("/")
    return (Ratio(_term(top), _term(bottom)),)


@cache
def registry() -> "pint.UnitRegistry[Any]":
    import pint

    return pint.UnitRegistry(_DEFINITIONS.strip().splitlines())


def _rewritten(text: str, rules: dict[str, str]) -> str:
    for pattern, replacement in rules.items():
        text = re.sub(pattern, replacement, text)
    return text


def _term(text: str) -> Term:
    units = registry()
    size, names, unknown = 1.0, [], []
    for factor in re.split(r"[/*]|\.(?!\d)", text):
        number, word = _TERM.findall(factor)[0]
        size *= float(number or 1) or 1
        if known := word and units.parse_unit_name(word):
            prefix, name, _ = known[0]
            names.append(prefix + name)
        elif word:
            unknown.append(word.removesuffix("s"))
    return Term(units.Quantity(size, "*".join(names)), tuple(sorted(unknown)))
