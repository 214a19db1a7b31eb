import polars as pl
import pytest

from clef.errors import ClefError
from clef.tables.drug_names import generic_name
from clef_recipes import prepare
from clef_recipes.sources import eicu

STAY = "patientunitstayid"
FILES = {
    "patient.csv.gz": f"""
        {STAY},uniquepid,gender,age,hospitaladmitoffset,hospitaldischargeoffset,hospitaldischargestatus
        1,002-1,Female,> 89,-120,600,Expired
        2,002-1,Unknown,60,0,60,Alive
        3,002-2,Male,,0,60,Alive""",
    "lab.csv": f"""
        {STAY},labresultoffset,labname,labresult,labresulttext,labresultrevisedoffset
        1,-30,sodium,141,141,-5
        1,60,glucose,100,100,60
        1,120,bedside glucose,,>600,120
        1,120,lactate,2.5,2.5,120
        1,180,sodium,,see note,180
        1,-30,sodium,199,199,-20
        2,0,Hgb,9,9,0
        2,0,Hgb,9,9,45""",
    "medication.csv.gz": f"""
        {STAY},drugstartoffset,drugname,drughiclseqno,dosage,drugordercancelled,prn
        1,60,Lasix,7,40 MG,No,No
        1,120,,7,0.02 g,No,No
        1,180,FUROSEMIDE 10 MG/ML IJ SOLN,7,2 mL,No,No
        1,240,Lasix,7,80 mg,Yes,No
        1,300,Lasix,7,80 mg,No,Yes
        1,60,,8,,No,No
        1,60,,,,No,No""",
    "infusionDrug.csv": f"""
        {STAY},infusionoffset,drugname,drugrate
        1,0,Norepinephrine (mcg/min),5
        1,60,Levophed (mg/hr),0.6
        1,120,Norepinephrine (mcg/kg/min),0.1
        1,180,Norepinephrine (mcg/min),0""",
    "diagnosis.csv": f"""
        {STAY},diagnosisoffset,diagnosisstring,icd9code
        1,30,infectious|systemic|sepsis,"038.9, A41.9"
        1,30,general|other|pain,""",
}


def given(tables, code):
    rows = tables.conditions.filter(code=code).sort("subject_id", "time").collect()
    return rows.select("time", "value").rows()


@pytest.fixture
def tables(raw, small_batches):
    return eicu.recipe(raw(FILES))


def test_labs_keep_negative_times_and_bounds_and_a_revision_waits_until_it_was_made(tables):
    assert sorted(tables.events.collect().rows()) == [
        (1, -0.5, "sodium", 199),
        (1, pytest.approx(-5 / 60), "sodium", 141),
        (1, 1.0, "glucose", 100),
        (1, 2.0, "glucose", 600),
        (2, 0.0, "hemoglobin", 9),
    ]


def test_the_summary_accounts_for_every_lab_row(tables):
    assert dict(tables.counts().filter(table="lab").drop("table").rows()) == {
        "read": 8,
        "dropped: not a chosen lab": 1,
        "read from text, with >200 as 200": 1,
        "dropped: no numeric result": 1,
        "dropped: repeated": 1,
        "a revision, stamped when it was made": 1,
        "bedside glucose": 1,
        "before unit admission": 2,
        "kept": 5,
    }


def test_a_name_that_fills_many_rows_is_counted_once_for_each(raw):
    orders = FILES["medication.csv.gz"] + "\n1,400,Lasix,7,80 mg,Yes,No" * 3
    counts = eicu.recipe(raw({**FILES, "medication.csv.gz": orders})).counts()
    assert ("medication", "dropped: order cancelled", 4) in counts.rows()
    assert ("medication", "kept", 5) in counts.rows()


def test_tables_in_parquet_or_with_a_header_alone_are_read(tables, raw):
    folder = raw({**FILES, "treatment.csv": f"{STAY},treatmentoffset,treatmentstring"})
    pl.read_csv(folder / "lab.csv").write_parquet(folder / "lab.parquet")
    (folder / "lab.csv").unlink()
    assert sorted(eicu.recipe(folder).events.collect().rows()) == sorted(
        tables.events.collect().rows()
    )


def test_a_stay_is_the_subject_and_its_patient_the_group(tables):
    assert tables.subjects.collect().rows() == [
        (1, "002-1", 90, "female"),
        (2, "002-1", 60, None),
        (3, "002-2", None, "male"),
    ]


def test_blank_drugs_are_recovered_cancelled_orders_go_and_doses_share_a_unit(tables):
    assert given(tables, "drug//furosemide") == [(1, 40), (2, 20), (3, None), (5, None)]
    assert given(tables, "drug//hicl 8") == [(1, None)]


def test_infusion_rates_are_hourly_and_a_stopped_pump_is_no_condition(tables):
    rates = given(tables, "infusion//norepinephrine")
    assert rates == [(0, pytest.approx(0.3)), (1, 0.6), (2, None)]


def test_rates_are_per_kilogram_for_pressors_only_where_the_weight_is_known(raw):
    header = FILES["patient.csv.gz"].split()[0]
    files = {
        "patient.csv.gz": f"""{header},admissionweight
            1,a,Male,50,0,9,Alive,100
            2,b,Male,50,0,9,Alive,0.5""",
        "infusionDrug.csv": f"""{STAY},infusionoffset,drugname,drugrate,patientweight
            1,0,Norepinephrine (mcg/min),5,
            1,60,Norepinephrine (mcg/min),5,50
            1,120,Norepinephrine (mcg/kg/min),0.1,
            1,180,Norepinephrine (mg/kg/min),0.1,
            2,240,Norepinephrine (mcg/min),5,
            1,0,Heparin (units/kg/hr),12,""",
    }
    tables = eicu.recipe(raw(FILES | files))
    rates = [value for _, value in given(tables, "infusion//norepinephrine")]
    assert rates == pytest.approx([0.003, 0.006, 0.006, None, None])
    assert given(tables, "infusion//heparin") == [(0, 1200)]
    units = dict(tables.conditions.select("code", "unit").collect().rows())
    assert (units["infusion//norepinephrine"], units["infusion//heparin"]) == ("mg/kg/h", "units/h")


def test_an_offset_of_zero_is_unknown_and_an_order_that_stops_first_is_dropped(raw):
    text = "drugname,drughiclseqno,dosage,drugordercancelled,prn"
    offsets = ["120,0,600", "0,0,600", "170,180,0", "230,240,235", "290,300,300"]
    orders = f"{STAY},drugorderoffset,drugstartoffset,drugstopoffset,{text}" + "".join(
        f"\n1,{times},Lasix,7,40 mg,No,No" for times in offsets
    )
    tables = eicu.recipe(raw({**FILES, "medication.csv.gz": orders}))
    assert given(tables, "drug//furosemide") == [(2, 40), (3, 40), (5, 40)]
    assert ("medication", "dropped: stopped before it began", 1) in tables.counts().rows()


def test_the_usual_strength_of_dextrose_has_the_plain_name(raw):
    orders = FILES["medication.csv.gz"] + "\n1,60,D50,1,25 mL,No,No\n1,120,Dextrose 5%,2,1 L,No,No"
    drips = FILES["infusionDrug.csv"] + "\n1,180,D5W (ml/hr),75\n1,240,D10W (ml/hr),30"
    tables = eicu.recipe(raw({**FILES, "medication.csv.gz": orders, "infusionDrug.csv": drips}))
    codes = ["drug//dextrose", "drug//dextrose 5%", "infusion//dextrose", "infusion//dextrose 10%"]
    doses = [given(tables, code) for code in codes]
    assert doses == [[(1, 12_500)], [(2, 1000)], [(3, 75)], [(4, 30)]]


def test_a_few_garbled_cells_cost_only_themselves(raw):
    folder = raw(FILES)
    with (folder / "lab.csv").open("ab") as file:
        file.write(b"3,60,sodium,140,\xff\xfe,60\n3,1\xff0,sodium,150,150,120\n")
    garbled = eicu.recipe(folder)
    assert garbled.events.filter(subject_id=3).collect().rows() == [(3, 1, "sodium", 140)]
    assert set(garbled.counts().rows()) >= {
        ("lab", "unreadable labresultoffset, taken as empty", 1),
        ("lab", "dropped: no stay or no time", 1),
        ("lab", "kept", 6),
    }


def test_each_icd_code_in_a_cell_is_its_own_condition(tables):
    diagnoses = tables.conditions.filter(pl.col("code").cat.starts_with("diagnosis")).collect()
    assert dict(diagnoses["code", "description"].rows()) == {
        "diagnosis//038.9": "sepsis",
        "diagnosis//A41.9": "sepsis",
        "diagnosis//general|other|pain": "pain",
    }


def test_icd_codes_are_told_apart_by_their_shape(raw):
    rows = f"""{STAY},diagnosisoffset,diagnosisstring,icd9code
        1,30,a|b|c,"E980.2, 965.00, V08, E87.2, T40.60"
        1,30,a|b|pain,"""
    tables = eicu.cohort_tables(raw({**FILES, "diagnosis.csv": rows}), ())
    coded = tables.conditions.select("code", "system").drop_nulls().collect()
    assert dict(coded.rows()) == {
        **{f"diagnosis//{code}": "ICD9CM" for code in ("E980.2", "965.00", "V08")},
        **{f"diagnosis//{code}": "ICD10CM" for code in ("E87.2", "T40.60")},
    }


def test_death_and_discharge_appear_only_when_asked_for(tables, raw):
    assert given(tables, "admission//hospital")[0] == (-2, None)
    assert given(tables, "death//hospital") == given(tables, "discharge//hospital") == []
    assert given(eicu.recipe(raw(FILES), outcomes=True), "death//hospital") == [(10, None)]


def test_other_labs_can_be_chosen_and_a_misspelt_one_gets_suggestions(raw):
    events = eicu.recipe(raw(FILES), labs=["Lactate", "sodium"]).events.collect()
    assert set(events["variable"]) == {"lactate", "sodium"}
    with pytest.raises(ClefError, match=r"no lab 'lactat'\. Near it: 'lactate'"):
        eicu.recipe(raw(FILES), labs=["lactat"])


@pytest.mark.parametrize("damage", ["cut", "text", "empty"])
def test_a_damaged_table_is_named(raw, damage):
    folder = raw(
        {
            **FILES,
            "lab.csv": FILES["lab.csv"].replace(" 1,", " one," if damage == "text" else " 1,"),
        }
    )
    path = folder / "medication.csv.gz"
    if damage != "text":
        path.write_bytes(path.read_bytes()[: 130 if damage == "cut" else 0])
    with pytest.raises(ClefError, match="lab.csv" if damage == "text" else "medication.csv.gz"):
        eicu.recipe(folder)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("2 ML VIAL : ONDANSETRON HCL 4 MG/2ML IJ SOLN", "ondansetron"),
        ("Zofran", "ondansetron"),
        ("100 ML  -  POTASSIUM CHLORIDE 20 MEQ/100ML IV SOLN", "potassium chloride"),
        ("KCL (Bolus)", "potassium chloride"),
        ("INSULIN-LISPRO (rDNA) *UNIT* INJ", "insulin"),
        ("Heparin Sodium (Prophylaxis)", "heparin"),
        ("Vasopressin 40 Units Sodium Chloride 0.9% 100 ml (units/min)", "vasopressin"),
        ("PERCOCET 5/325 TAB", "oxycodone acetaminophen"),
        ("Sodium Bicarbonate 8.4%", "sodium bicarbonate"),
        ("3%NaCl (ml/hr)", "sodium chloride 3%"),
        ("NaCl 23.4%", "sodium chloride 23.4%"),
        ("1000 ML FLEX CONT : SODIUM CHLORIDE 0.45 % IV SOLN", "sodium chloride 0.45%"),
        ("1/2NS (ml/hr)", "sodium chloride 0.45%"),
        ("Half Normal Saline", "sodium chloride 0.45%"),
        ("Hypertonic Saline 3%", "sodium chloride 3%"),
        ("Saline 0,9%", "sodium chloride"),
        ("NSS 0.9% 1,000 mL bolus infusion", "sodium chloride"),
        ("SODIUM CHLORIDE 0.9 % SYRINGE : 10 ML SYRINGE", "flush"),
        ("Sodium Chloride 3% Inhalation Soln", "sodium chloride inhaled"),
        ("D51/2NS (ml/hr)", "dextrose 5%"),
        ("1000 ML  -  DEXTROSE-NACL 5-0.45 % IV SOLN", "dextrose 5%"),
        ("D10W", "dextrose 10%"),
        ("D50", "dextrose 50%"),
        ("GLUCOSE 40% GEL", "dextrose"),
        ("Magnesium Sulfate in D5W 1%", "magnesium sulfate"),
        ("VITAMIN B-1 100 MG PO TABS", "thiamine"),
        ("Vitamin B-12", "cyanocobalamin"),
        ("vit B12 1000 mcg", "cyanocobalamin"),
        ("Vitamin B Complex", "vitamin b complex"),
        ("PO Intake", None),
        ("Piggyback", None),
        ("iv  (ml/hr)", None),
    ],
)
def test_one_drug_has_one_name(written, name):
    assert generic_name(written) == name


def test_the_demo_gives_the_yardsticks_labs_in_its_units(real_data, tmp_path):
    dataset = prepare("eicu", real_data / "eicu-demo", tmp_path / "eicu")
    ours = dataset.tables().events.group_by("variable").agg(pl.median("value")).collect()
    theirs = pl.read_parquet(real_data / "eicu-labs" / "events.parquet")
    medians = dict(theirs.group_by("variable").agg(pl.median("value")).rows())
    assert dict(ours.rows()) == pytest.approx(medians, rel=0.3)
    assert dataset.dose_units["drug//furosemide"] == "mg"
