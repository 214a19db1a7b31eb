"""The spellings of dose units in eICU and MIMIC-IV, and the unit that each is stored in."""

_AMOUNTS = {
    ("mg", 1e-6): "ng nanogram nanograms",
    ("mg", 0.001): "mcg ug \N{MICRO SIGN}g \N{GREEK SMALL LETTER MU}g microgram micrograms",
    ("mg", 1.0): "mg milligram milligrams",
    ("mg", 1000.0): "g gm gram grams",
    ("units", 1.0): "u iu unit units unit(s)",
    ("mEq", 1.0): "meq meq.",
    ("mmol", 1.0): "mmol",
    ("packets", 1.0): "pkt packet packets",
    ("mL", 1.0): "ml cc millilitre millilitres milliliter milliliters",
    ("mL", 1000.0): "l litre litres liter liters",
}
_PER_TIME = {
    "": ("", 1.0),
    **dict.fromkeys(["/h", "/hr", "/hour"], ("/h", 1.0)),
    **dict.fromkeys(["/min", "/minute"], ("/h", 60.0)),
}
# Each spelling, in lower case and without spaces: its standard unit, and its size in that unit.
UNITS = {
    amount + weight + period: (unit + weight + hourly, size * rate)
    for (unit, size), spellings in _AMOUNTS.items()
    for amount in spellings.split()
    for weight in ("", "/kg")
    for period, (hourly, rate) in _PER_TIME.items()
}
