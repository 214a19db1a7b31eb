from datetime import datetime, timedelta

import polars as pl
import pytest

from clef_recipes.sources import mimic
from clef_recipes.sources.mimic import subject_groups

START = datetime(2150, 1, 1)
STAY = {"subject_id": 1, "hadm_id": 10}
KCL, RED_CELLS = "drug//potassium chloride", "drug//packed red blood cells"


def at(hours):
    return START + timedelta(hours=hours)


def scan(time, drug, order=None, status="Administered"):
    row = {"charttime": at(time), "medication": drug, "pharmacy_id": order, "event_txt": status}
    return "emar", row


def order(time, drug, dose, unit, number=None, route="IV", daily=1):
    return "prescriptions", {
        **{"starttime": at(time), "stoptime": None, "drug": drug, "drug_type": "MAIN"},
        **{"dose_val_rx": str(dose), "dose_unit_rx": unit, "pharmacy_id": number},
        **{"route": route, "doses_per_24_hrs": daily},
    }


def chart(time, label, amount, unit, hours=1, rate=None, number=0, link=None, **others):
    return "inputevents", {
        **{"starttime": at(time), "endtime": at(time + hours), "label": label},
        **{"amount": float(amount), "amountuom": unit, "rate": rate, "rateuom": f"{unit}/hour"},
        **{"orderid": number, "linkorderid": link or number, "statusdescription": "Stopped"},
        "originalamount": float(others.get("held", amount)),
        "patientweight": 80.0,
        "totalamount": others.get("bag", 50),
        "ordercategoryname": others.get("category", "02-Fluids (Crystalloids)"),
        "ordercomponenttypedescription": others.get("role", "Main order parameter"),
    }


def additive(*arguments, **options):
    return chart(*arguments, role="Additives     Ampoule", **options)


@pytest.fixture(params=["csv", "parquet"])
def prepared(tmp_path, request):
    """Prepare one stay of ten days. Returns `time, code, value, unit` rows, and the drops."""

    def prepare(*records):
        lab = {"itemid": 50931, "charttime": at(0), "value": "1", "valuenum": 1, "valueuom": None}
        stay = {"admittime": at(0), "dischtime": at(240), "deathtime": None}
        labels = sorted({row["label"] for _, row in records if "label" in row})
        files = {
            "patients": [{"subject_id": 1, "gender": "F", "anchor_age": 50, "anchor_year": 2150}],
            "admissions": [STAY | stay | {"hospital_expire_flag": 0}],
            "labevents": [STAY | lab],
        }
        for table, row in records:
            item = {"itemid": labels.index(row["label"])} if "label" in row else {}
            files.setdefault(table, []).append(STAY | row | item)
        if labels:
            files["d_items"] = [{"itemid": n, "label": label} for n, label in enumerate(labels)]
        for name, rows in files.items():
            write = getattr(pl.DataFrame(rows), f"write_{request.param}")
            write(tmp_path / f"{name}.{request.param}")
        tables = mimic.recipe(tmp_path)
        doses = tables.conditions.filter(pl.col("code") != "admission//hospital").collect()
        doses = doses.select("time", "code", pl.col("value").round(3), "unit")
        dropped = {
            f"{table}: {outcome.removeprefix('dropped: ')}": rows
            for table, outcome, rows in tables.counts().rows()
            if outcome.startswith("dropped")
        }
        assert len(doses) + sum(dropped.values()) == len(records)
        return doses.cast({pl.Categorical: pl.String}).sort(pl.all()).rows(), dropped

    return prepare


def test_a_dose_in_all_three_tables_counts_once_with_the_amount_that_the_icu_gave(prepared):
    doses, dropped = prepared(
        order(1, "Potassium Chloride", 40, "mEq", number=7),
        scan(2, "Potassium Chloride", 7),
        additive(2.5, "Potassium Chloride", 20, "mEq"),
        chart(2.5, "KCL (Bolus)", 50, "ml", rate=50),
    )
    assert doses == [(2.5, KCL, 20, "mEq")]
    assert dropped == {
        "emar: also in inputevents": 1,
        "prescriptions: emar covers the time": 1,
        "inputevents: carrier fluid": 1,
    }


def test_emar_is_preferred_where_the_icu_has_no_amount(prepared):
    doses, dropped = prepared(
        order(1, "Vancomycin", "1,250", "mg", number=7),
        scan(2, "Vancomycin", 7),
        chart(2.5, "Vancomycin", 1, "dose"),
    )
    assert doses == [(2, "drug//vancomycin", 1250, "mg")]
    assert dropped["inputevents: also in emar"] == 1


def test_doses_are_paired_one_to_one_and_a_tablet_is_not_an_iv_dose(prepared):
    doses, _ = prepared(
        *(scan(time, "Furosemide") for time in (1, 1.5, 2, 9)),
        chart(1.25, "Furosemide (Lasix)", 20, "mg"),
        chart(1.5, "Furosemide (Lasix)", 40, "mg"),
        chart(11.5, "Furosemide (Lasix)", 80, "mg"),
        order(19, "Potassium Chloride", 40, "mEq", number=7, route="PO/NG"),
        scan(20, "Potassium Chloride", 7),
        additive(20, "Potassium Chloride", 20, "mEq"),
    )
    expected = [(1.25, 20), (1.5, 40), (2, None), (9, None), (11.5, 80), (20, 20), (20, 40)]
    assert [(time, value) for time, _, value, _ in doses] == expected


def test_a_scan_takes_its_orders_amount_only_where_that_is_one_whole_dose(prepared):
    doses, dropped = prepared(
        order(0, "Magnesium Sulfate", 2, "gm", number=1),
        order(0, "Oxycodone", "5-10", "mg", number=2),
        order(0, "Insulin", 0, "UNIT", number=3, daily=None),
        order(0, "Fentanyl Citrate", 2.5, "mg", number=4, route="IV DRIP"),
        order(0, "Heparin Sodium", "25,000", "UNIT", number=5),
        *[scan(1, "Magnesium Sulfate", 1)] * 2,
        scan(2, "Magnesium Sulfate", 1, "Partial Administered"),
        scan(3, "Oxycodone", 2),
        scan(4, "Insulin", 3),
        scan(5, "Fentanyl Citrate", 4, "Administered Bolus from IV Drip"),
        scan(6, "Heparin", 5, "Started"),
        scan(7, "Cefepime", None, "Started"),
    )
    assert doses == [
        (1, "drug//magnesium sulfate", 2000, "mg"),
        (2, "drug//magnesium sulfate", None, "mg"),
        (3, "drug//oxycodone", None, None),
        (4, "drug//insulin", None, None),
        (5, "drug//fentanyl", None, None),
        (6, "infusion//heparin", None, None),
        (7, "drug//cefepime", None, None),
    ]
    assert dropped["emar: scanned twice"] == 1


def test_a_bag_is_one_dose_of_what_it_held_when_hung_however_it_ended(prepared):
    label = "Packed Red Blood Cells"
    doses, dropped = prepared(
        chart(1, label, 25, "ml", rate=25, number=1, held=350),
        chart(2, label, 325, "ml", rate=325, number=2, link=1),
        chart(5, label, 10, "ml", rate=10, number=3, held=280),
        chart(6, "OR Packed RBC Intake", 700, "ml", number=4),
        chart(7, "Platelets", 250, "ml", rate=250, number=5),
    )
    red_cells = [(time, RED_CELLS, ml, "mL") for time, ml in [(1, 350), (5, 280), (6, 700)]]
    assert doses == [*red_cells, (7, "drug//platelets", 250, "mL")]
    assert dropped == {"inputevents: the rest of a bag already counted": 1}


def test_a_drug_has_one_name_and_unit_whichever_table_it_comes_from(prepared):
    doses, _ = prepared(
        additive(1, "K Phos", 15, "mmol", hours=6),
        chart(1, "NaCl 0.9%", 250, "ml", hours=6, rate=42, bag=250),
        scan(1, "Potassium Phosphate"),
        chart(2, "Albumin 25%", 50, "ml", rate=50),
        chart(3, "Sodium Bicarbonate 8.4% (Amp)", 50, "ml"),
        order(100, "Sodium Bicarbonate", 840, "mg", route="PO"),
    )
    assert doses == [
        (1, "drug//potassium phosphate", 15, "mmol"),
        (2, "drug//albumin", 12_500, "mg"),
        (3, "drug//sodium bicarbonate", 50, "mEq"),
        (100, "drug//sodium bicarbonate", 10, "mEq"),
    ]


def test_a_drip_has_a_row_for_each_new_rate_and_a_bolus_stays_a_dose(prepared):
    drip = "Insulin - Regular"
    doses, dropped = prepared(
        chart(1, drip, 40, "units", hours=10, rate=4.0, number=1),
        chart(11, drip, 40, "units", hours=10, rate=4.01, number=2),
        chart(21, drip, 2, "units", rate=2.0, number=3, link=2),
        chart(30, drip, 2, "units", rate=2.0, number=4),
        chart(31, drip, 6, "units", number=5),
        scan(15, "Insulin", None, "Started"),
    )
    rates = [
        (time, "infusion//insulin", rate, "units/h") for time, rate in [(1, 4), (21, 2), (30, 2)]
    ]
    assert doses == [*rates, (31, "drug//insulin", 6, "units")]
    assert dropped == {
        "emar: also in inputevents": 1,
        "inputevents: an infusion running on at the same rate": 1,
    }


def test_a_drip_counts_once_in_the_unit_that_eicu_gives_it_and_intake_is_no_drug(prepared):
    doses, dropped = prepared(
        *(chart(time, "Norepinephrine", 4, "mg", hours=5, rate=0.8) for time in (1, 6, 11)),
        chart(16, "Norepinephrine", 4, "mg", hours=2, rate=1.6),
        chart(1, "Amiodarone", 360, "mg", hours=6, rate=60.0),
        order(0, "Amiodarone", 900, "mg", number=7),
        scan(1, "Amiodarone", 7, "Started"),
        chart(2, "PO Intake", 200, "ml"),
        chart(3, "OR Crystalloid Intake", 2000, "ml"),
    )
    assert doses == [
        (1, "infusion//amiodarone", 60, "mg/h"),
        (1, "infusion//norepinephrine", 0.01, "mg/kg/h"),
        (3, "drug//crystalloid", 2000, "mL"),
        (16, "infusion//norepinephrine", 0.02, "mg/kg/h"),
    ]
    assert dropped["emar: also in inputevents"] == 1


def test_potassium_in_a_days_fluid_is_an_infusion_and_the_fluid_counts_too(prepared):
    doses, _ = prepared(
        chart(1, "NaCl 0.9%", 200, "ml", hours=4, rate=50, number=1, bag=1000),
        additive(1, "Potassium Chloride", 8, "mEq", hours=4, number=1, held=40),
        additive(5, "Potassium Chloride", 32, "mEq", hours=4, number=2, link=1),
    )
    assert doses == [
        (1, "infusion//potassium chloride", 2, "mEq/h"),
        (1, "infusion//sodium chloride", 50, "mL/h"),
        (5, "infusion//potassium chloride", 8, "mEq/h"),
    ]


def test_orders_stand_in_only_for_the_time_that_emar_does_not_cover(prepared):
    doses, dropped = prepared(
        *(scan(time, "Senna", None, "Not Given") for time in (-3, 100, 120, 225)),
        *(order(time, "Aspirin", 81, "mg", route="PO") for time in (1, 90, 101, 121, 230)),
        order(60, "Warfarin", 5, "mg", number=7, route="PO"),
        scan(80, "Warfarin", 7, "Not Given"),
    )
    assert doses == [(time, "drug//aspirin", 81, "mg") for time in (1, 121)]
    assert dropped["prescriptions: emar covers the time"] == 4


def test_in_the_icu_only_scheduled_orders_of_uncharted_drugs_stand_in(prepared):
    scale = [("Potassium Chloride", dose, "mEq") for dose in (20, 40, 60)]
    doses, dropped = prepared(
        chart(2, "Furosemide (Lasix)", 40, "mg"),
        chart(20, "Furosemide (Lasix)", 40, "mg"),
        order(3, "Furosemide", 40, "mg"),
        order(4, "Furosemide", 20, "mg", route="PO"),
        order(5, "Propofol", 1000, "mg", route="IV DRIP"),
        *(order(time, *step, daily=None) for time in (6, 100) for step in scale),
    )
    furosemide = [(time, "drug//furosemide", mg, "mg") for time, mg in [(2, 40), (4, 20), (20, 40)]]
    assert doses == [*furosemide, (100, KCL, None, None)]
    assert dropped == {
        "prescriptions: also in inputevents": 1,
        "prescriptions: as needed or a drip, in the ICU": 4,
        "prescriptions: a repeat, or another step of one sliding scale": 2,
    }


def test_subject_groups_are_small_and_never_part_a_subjects_rows(monkeypatch, small_batches):
    monkeypatch.setattr(subject_groups, "GROUP_ROWS", 6)
    tables = [pl.LazyFrame({"subject_id": ids}) for ids in ([*range(40)] * 2, [3] * 9 + [5])]
    groups = [pl.concat(group)["subject_id"] for group in subject_groups.subject_groups(tables)]
    assert sum(map(len, groups)) == 90
    assert sum(ids.n_unique() for ids in groups) == 40
    assert all(len(ids) <= 6 or set(ids) == {3} for ids in groups)


def test_the_demo_has_textbook_doses_however_it_is_split_into_groups(real_data, monkeypatch):
    def doses():
        tables = mimic.recipe(real_data / "mimic-iv-demo")
        rows = tables.conditions.collect().cast({pl.Categorical: pl.String})
        return rows.sort(pl.all()), tables.counts()

    whole, counts = doses()
    usual = whole.group_by("code").agg(pl.median("value").round(), pl.max("unit"))
    assert set(usual.rows()) >= {
        (KCL, 20, "mEq"),
        (RED_CELLS, 350, "mL"),
        ("drug//magnesium sulfate", 2000, "mg"),
        ("drug//calcium gluconate", 2000, "mg"),
    }
    monkeypatch.setattr(subject_groups, "GROUP_ROWS", 10_000)
    split, split_counts = doses()
    assert split.equals(whole)
    assert split_counts.equals(counts)
