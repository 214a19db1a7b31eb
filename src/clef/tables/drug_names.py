"""One name for each drug, whatever its brand, salt or package.

The strength is part of the name only for saline and dextrose, where it changes the effect.

The word lists are model-labelled, from the names in the eICU and MIMIC-IV demos and from
common hospital usage.
"""

import re
from functools import cache


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PACKAGE = re.compile(r"^\d[^:]*?(:|\s-\s)|^volume \(ml\)|\([^)]*\)?|\*+[^*]*\**")
_WORD = re.compile(r"\.?\d[\d.,]*|[a-z][a-z\d']*|:")
# The name ends at its strength, or at any of these.
_FORMS = _words("""
    : in with w for per iv ivpb po oral inj injection injectable infusion infused drip gtt bolus
    tab tabs tablet tablets cap caps capsule soln solution susp suspension syr syringe syrg vial
    liquid liq elixir neb nebs nebulizer inh inhl inhaler inhalation hfa mdi patch cream ointment
    oint gel supp suppository powder packet pack chew chewable er xl xr sr cr dr ec odt sl pf
    extended immediate delayed premix pca subcutaneous topical nasal ophth rinse bag max crys
    concentrate concentrated abboject flexpen consult pharmacy physician replacement sliding
    prophylaxis ns nss d5w nacl mbp ud std prmx range inhale ophthalmic diskus jelly ml ivf
""")
_SALTS = _words("""
    hcl hydrochloride hbr sodium sod potassium calcium magnesium sulfate sulf citrate tartrate
    bitartrate succinate succ besylate maleate mesylate acetate phosphate bromide lactate fumarate
    gluconate propionate methylsulfate monohydrate bisulfate oxalate hyclate human porcine
    tromethamine edisylate na dextrose
""")
_MINERALS = _words(
    "sodium potassium calcium magnesium ferrous zinc aluminum"
)  # the salt is the drug
_ALIASES = {
    "acetaminophen": "tylenol, ofirmev, paracetamol, acetamin",
    "albumin": "buminate",
    "albuterol": "ventolin, proventil, proventil ventolin",
    "alprazolam": "xanax",
    "amiodarone": "cordarone, nexterone",
    "amlodipine": "norvasc",
    "aspirin": "ecotrin, asa, bayer",
    "atorvastatin": "lipitor",
    "bisacodyl": "dulcolax, dulcolax laxative",
    "bumetanide": "bumex",
    "carvedilol": "coreg",
    "cefazolin": "ancef",
    "cefepime": "maxipime",
    "ceftriaxone": "rocephin",
    "chlorhexidine": "peridex",
    "cisatracurium": "nimbex",
    "clonazepam": "klonopin",
    "clopidogrel": "plavix",
    "cyanocobalamin": "vitamin b12",
    "dexamethasone": "decadron",
    "dexmedetomidine": "precedex",
    "dextrose": "glucose, dext, d5, d5w, d5ns, d10, d10w, d50, d50w",
    "digoxin": "lanoxin",
    "diltiazem": "cardizem",
    "diphenhydramine": "benadryl",
    "docusate": "colace",
    "enoxaparin": "lovenox",
    "famotidine": "pepcid",
    "fentanyl": "sublimaze",
    "folic acid": "vitamin b9",
    "furosemide": "lasix",
    "gabapentin": "neurontin",
    "glucagon": "glucagen",
    "haloperidol": "haldol",
    "hydralazine": "apresoline",
    "hydrocodone acetaminophen": "norco, vicodin, lortab, acetamin hydrocodon",
    "hydromorphone": "dilaudid",
    "ipratropium": "atrovent",
    "ipratropium albuterol": "duoneb, albuterol ipratropium",
    "ketorolac": "toradol",
    "labetalol": "trandate, normodyne",
    "lactated ringers": "lr, lactated ringer's, lactated ringer",
    "levetiracetam": "keppra",
    "levofloxacin": "levaquin",
    "levothyroxine": "synthroid",
    "lisinopril": "zestril, prinivil",
    "lorazepam": "ativan",
    "losartan": "cozaar",
    "magnesium hydroxide": "milk of magnesia",
    "magnesium oxide": "magox",
    "magnesium sulfate": "magnesium sulf, mag sulfate",
    "meropenem": "merrem",
    "methylprednisolone": "solu medrol, solumedrol",
    "metoclopramide": "reglan",
    "metoprolol": "lopressor, toprol",
    "metronidazole": "flagyl",
    "midazolam": "versed",
    "multivitamin": "multivitamins",
    "naloxone": "narcan",
    "niacin": "vitamin b3",
    "nicardipine": "cardene",
    "nitroglycerin": "nitrostat, nitro bid",
    "norepinephrine": "levophed",
    "ondansetron": "zofran",
    "oxycodone": "roxicodone, oxycontin",
    "oxycodone acetaminophen": "percocet, acetaminophen oxycodone",
    "packed red blood cells": "prbc",
    "pantoprazole": "protonix",
    "phenylephrine": "neo synephrine, neosynephrine",
    "phytonadione": "vitamin k",
    "piperacillin tazobactam": "zosyn, piperacillin tazobactam so, piperacillin tazo",
    "polyethylene glycol": "miralax",
    "potassium chloride": "kcl, potassium cl, k dur, klor con",
    "prednisone": "deltasone",
    "prochlorperazine": "compazine",
    "promethazine": "phenergan",
    "propofol": "diprivan",
    "pyridoxine": "vitamin b6",
    "quetiapine": "seroquel",
    "riboflavin": "vitamin b2",
    "senna": "sennosides, senokot",
    "senna docusate": "sennosides docusate, senokot s, docusate senna",
    "sodium bicarbonate": "sodium bicarb, bicarb",
    "sodium chloride": "nacl, ns, nss, saline, normal saline, sodium chl, sod chloride",
    "sodium polystyrene sulfonate": "kayexalate",
    "tamsulosin": "flomax",
    "temazepam": "restoril",
    "thiamine": "vitamin b1",
    "tramadol": "ultram",
    "vancomycin": "vancocin",
    "warfarin": "coumadin",
    "zolpidem": "ambien",
}
# What people type. The recipes do not fold these, so adding one renames no dataset's code.
_TYPED_ALIASES = {
    "acetaminophen": "apap, panadol",
    "acetylcysteine": "nac, mucomyst",
    "albuterol": "salbutamol, proair",
    "alteplase": "tpa, activase",
    "amiodarone": "amio, pacerone",
    "ampicillin sulbactam": "unasyn",
    "apixaban": "eliquis",
    "azithromycin": "zithromax",
    "calcium carbonate": "tums, caco3",
    "calcium chloride": "cacl2",
    "calcium gluconate": "ca gluconate",
    "ciprofloxacin": "cipro",
    "cryoprecipitate": "cryo",
    "epinephrine": "adrenaline, adrenalin, epi",
    "esmolol": "brevibloc",
    "esomeprazole": "nexium",
    "fluconazole": "diflucan",
    "fresh frozen plasma": "ffp",
    "furosemide": "frusemide",
    "heparin": "ufh",
    "hydrochlorothiazide": "hctz, microzide",
    "hydrocortisone": "solu cortef, solucortef",
    "ibuprofen": "advil, motrin",
    "insulin": "lispro, aspart, glargine, detemir, degludec, nph, novorapid, actrapid, tresiba",
    "lactated ringers": "ringer's lactate, ringers lactate",
    "linezolid": "zyvox",
    "magnesium sulfate": "mgso4, magnesium sulphate",
    "metformin": "glucophage",
    "metolazone": "zaroxolyn",
    "milrinone": "primacor",
    "morphine": "ms contin",
    "nitroglycerin": "ntg, gtn",
    "norepinephrine": "noradrenaline, norepi",
    "olanzapine": "zyprexa",
    "omeprazole": "prilosec",
    "packed red blood cells": "prbcs, rbc, rbcs, red cells, red blood cells, packed red cells",
    "phenytoin": "dilantin",
    "piperacillin tazobactam": "pip tazo, tazocin",
    "potassium phosphate": "kphos, k phos",
    "ranitidine": "zantac",
    "rivaroxaban": "xarelto",
    "rosuvastatin": "crestor",
    "sertraline": "zoloft",
    "simvastatin": "zocor",
    "sodium bicarbonate": "nahco3",
    "sodium phosphate": "naphos, na phos",
    "spironolactone": "aldactone",
    "tacrolimus": "prograf, fk506",
    "ticagrelor": "brilinta",
    "torsemide": "demadex",
    "tranexamic acid": "txa",
    "vancomycin": "vanc, vanco",
    "vasopressin": "vasostrict, pitressin",
}


def _by_alias(aliases: dict[str, str]) -> dict[str, str]:
    return {alias: drug for drug, names in aliases.items() for alias in names.split(", ")}


_GENERIC = _by_alias(_ALIASES)
_INSULINS = _words("insulin novolog humalog lantus levemir humulin novolin")
_TYPED = _GENERIC | _by_alias(_TYPED_ALIASES) | dict.fromkeys(_INSULINS - {"insulin"}, "insulin")
FLUSH = "flush"
# What fluid charts list beside drugs: totals, routes and lines.
_NOT_DRUGS = {
    *_words("intake pacu piggyback carrier kvo tko main maintenance miv mivf ivm plain bbag other"),
    *("cath lab intake", "pre admission non icu intake", "zgastric tf residual intake"),
    *("gastric meds", "piggy back", "sterile water", "without additives", "without vasoactives"),
}
_B_VITAMIN = re.compile(r"\bvit(?:amin|\.)? ?b[- ]?(?=(?:12|[1-9])\b)")
_DEXTROSE_SHORTHAND = re.compile(r"^d ?(2\.5|[1-57]0|25|5)(?=\b|w|ns|lr|1/[24])")  # D5W, D51/2NS
_PERCENT = re.compile(r"(\d*[.,]?\d+)\.?(?:-[\d.]+)? ?%")  # the first of `5-0.45 %`
_SALINE_FRACTIONS = {"0.45": r"1/2 ?n|half|\.45 ?n", "0.225": r"1/4 ?n|quarter"}
_OTHER_ROUTE = {"nasal": "nasal", "inhaled": r"inh|neb", "ophthalmic": "ophth"}


def generic_of(word: str) -> str | None:
    """The generic name for an exact brand or abbreviation in any case: `Lasix` is `furosemide`."""
    return _TYPED.get(" ".join(word.lower().replace("-", " ").split()))


def names_of(generic: str) -> list[str]:
    """A drug's brands and abbreviations."""
    return [alias for alias, drug in _TYPED.items() if drug == generic]


@cache
def generic_name(written: str) -> str | None:
    """`2 ML VIAL : ONDANSETRON HCL 4 MG/2ML` and `Zofran` are both `ondansetron`."""
    text = written.lower().strip()
    if FLUSH in text:
        return FLUSH
    text = _DEXTROSE_SHORTHAND.sub(r"dextrose \1% ", _B_VITAMIN.sub("vitamin b", text))
    name = _ingredient(re.sub(r"^(half|quarter|hypertonic)[- ]", "", text))
    if name == "sodium chloride":
        return _saline(text)
    if name is not None and re.match(r"dextrose( nacl| water| sodium chloride|$)", name):
        strength = _percent(text)
        is_oral_gel = strength == "40"  # dosed in grams, like the tablets
        return f"dextrose {strength}%" if strength and not is_oral_gel else "dextrose"
    return None if name in _NOT_DRUGS else name


def _saline(text: str) -> str:
    """Normal saline is plain `sodium chloride`."""
    if route := _first_match(_OTHER_ROUTE, text):
        return f"sodium chloride {route}"
    strength = _percent(text) or _first_match(_SALINE_FRACTIONS, text)
    if strength not in (None, "0.9"):
        return f"sodium chloride {strength}%"
    if "hypertonic" in text:
        return "sodium chloride hypertonic"
    return FLUSH if "syringe" in text else "sodium chloride"


def _first_match(patterns: dict[str, str], text: str) -> str | None:
    return next((name for name, pattern in patterns.items() if re.search(pattern, text)), None)


def _percent(text: str) -> str | None:
    found = _PERCENT.search(text)
    return f"{float(found[1].replace(',', '.')):g}" if found else None


def _ingredient(text: str) -> str | None:
    words: list[str] = []
    for word in _WORD.findall(_PACKAGE.sub(" ", text)):
        ends_name = not word[0].isalpha() or word in _FORMS
        if ends_name and words:
            break
        if not ends_name or word in _GENERIC:
            words.append(word)
    if not words:
        return None
    if _INSULINS.intersection(words):
        return "insulin"
    if words[0] not in _MINERALS:
        words = [words[0], *(word for word in words[1:] if word not in _SALTS)]
    name = " ".join(words)
    return _GENERIC.get(name, name)
