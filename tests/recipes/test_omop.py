import gzip
from datetime import datetime
from io import StringIO
from textwrap import dedent

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef.errors import ClefError
from clef_recipes import prepare
from clef_recipes.coded_events import build_cohort
from clef_recipes.sources import omop

MEASUREMENT = (
    "person_id,measurement_concept_id,measurement_date,measurement_datetime,measurement_time,"
    "value_as_number,operator_concept_id,unit_concept_id,unit_source_value,"
    "measurement_source_value,value_source_value"
)
DRUG = (
    "person_id,drug_concept_id,drug_exposure_start_date,drug_exposure_start_datetime,"
    "drug_exposure_end_date,quantity,days_supply,dose_unit_source_value,drug_source_value"
)
CONDITION = (
    "person_id,condition_concept_id,condition_start_date,condition_start_datetime,"
    "visit_occurrence_id,condition_status_concept_id,condition_source_value,"
    "condition_source_concept_id"
)
TABLES = {
    "person": """\
        person_id,gender_concept_id,year_of_birth,race_concept_id,race_source_value
        1,8532,1960,0,Asian
        9007199254740993,8507,1980,0,""",
    "measurement": f"""\
        {MEASUREMENT}
        1,10,2020-07-01,2020-07-01 08:00:00,,70,,50,KG,WT,
        1,10,2020-07-02,2020-07-02 08:00:00,,154.32358,,51,LB,WT,
        1,11,2020-07-01,2020-07-01 08:00:00,,100,,0,mg/dL,GLU,
        1,11,2020-07-02,2020-07-02 08:00:00,,500,4172704,0,mg/dL,GLU2,
        1,11,2020-07-03,2020-07-03 08:00:00,,,,0,mg/dL,GLU,<20
        1,11,2020-07-04,2020-07-04 08:00:00,,,,0,mg/dL,GLU,haemolysed
        9007199254740993,11,2020-07-01,2020-07-01 09:00:00,,90,,0,mg/dL,GLU,
        9007199254740993,0,2020-07-01,2020-07-01 09:00:00,,140,,0,,NA,
        9007199254740993,0,2020-07-02,2020-07-02 09:00:00,,141,,0,,NA,
        ,11,2020-07-01,,,90,,0,mg/dL,GLU,""",
    "drug_exposure": f"""\
        {DRUG}
        1,21,2020-07-01,2020-07-01 10:00:00,2020-07-01,2,,,LISINOPRIL TAB""",
    "condition_occurrence": f"""\
        {CONDITION}
        1,40,2020-07-01,2020-07-01 07:00:00,7,0,E11.9,41""",
    "procedure_occurrence": """\
        person_id,procedure_concept_id,procedure_date,procedure_source_value
        1,0,2020-07-02,Dialysis""",
    "visit_occurrence": """\
        visit_occurrence_id,person_id,visit_concept_id,visit_start_datetime,visit_end_datetime
        7,1,9201,2020-07-01 07:00:00,2020-07-05 15:00:00
        8,9007199254740993,9201,2020-07-01 07:00:00,2020-07-03 15:00:00""",
    "death": "person_id,death_date\n1,2020-09-01",
    "observation_period": """\
        person_id,observation_period_start_date,observation_period_end_date
        1,2019-01-01,2020-09-01""",
    "concept": """\
        concept_id,concept_name,vocabulary_id,concept_class_id,concept_code
        0,No matching concept,None,Undefined,No matching concept
        10,Body weight,LOINC,Clinical Observation,29463-7
        11,Glucose,LOINC,Lab Test,2345-7
        20,lisinopril,RxNorm,Ingredient,29046
        21,lisinopril 10 MG Oral Tablet,RxNorm,Clinical Drug,314076
        22,hydrochlorothiazide,RxNorm,Ingredient,5487
        23,lisinopril 20 MG / hydrochlorothiazide 25 MG Oral Tablet,RxNorm,Clinical Drug,197887
        24,lisinopril 1 MG/ML Oral Solution,RxNorm,Clinical Drug,1806884
        25,lisinopril Oral Tablet,RxNorm,Clinical Drug Form,372614
        26,fentanyl,RxNorm,Ingredient,4337
        27,72 HR fentanyl 0.025 MG/HR Transdermal System,RxNorm,Quant Clinical Drug,245134
        40,Type 2 diabetes mellitus,SNOMED,Disorder,44054006
        41,Type 2 diabetes without complications,ICD10CM,4-char billing code,E11.9
        50,kilogram,UCUM,Unit,kg
        51,pound,UCUM,Unit,[lb_av]
        8576,milligram,UCUM,Unit,mg""",
    "concept_ancestor": "ancestor_concept_id,descendant_concept_id\n20,20\n20,21\n20,25\n25,21",
    "drug_strength": """\
        drug_concept_id,ingredient_concept_id,amount_value,amount_unit_concept_id,numerator_value,\
numerator_unit_concept_id,denominator_value,denominator_unit_concept_id
        21,20,10,8576,,,,
        23,20,20,8576,,,,
        23,22,25,8576,,,,
        24,20,,,1,8576,,8587
        27,26,,,1.8,8576,72,8505""",
}
VOCABULARY = ("concept", "concept_ancestor", "drug_strength")
WITHOUT_VOCABULARY = dict.fromkeys(VOCABULARY)


def july(day, *clock):
    return datetime(2020, 7, day, *clock)


def write(folder, **changed):
    folder.mkdir(exist_ok=True)
    for name, text in (TABLES | changed).items():
        if text:
            (folder / f"{name}.csv").write_text(dedent(text) + "\n")
    return folder


def under(header, *rows):
    return "\n".join([header, *rows])


def conditions(folder, kind, *columns):
    rows = omop.recipe(folder).conditions.collect().filter(pl.col("code").cat.starts_with(kind))
    return rows.sort("subject_id", "time", "code").select(columns).rows()


def stored(folder):
    tables = omop.recipe(folder)
    frames = pl.collect_all([tables.events, tables.conditions, tables.subjects])
    return [frame.cast({pl.Categorical: pl.String}).sort(pl.all()) for frame in frames]


def test_measurements_are_named_converted_and_read_at_their_limits(tmp_path):
    dataset = prepare("omop", write(tmp_path / "raw"), tmp_path / "out")
    events = dataset.tables().events.collect().sort("time")
    values = dict(events.filter(subject_id=1).group_by("variable").agg("value").rows())
    weight = {"kg": 70, "[lb_av]": 154.32358}[dataset.units["Body weight"]]
    assert values == {"Body weight": pytest.approx([weight] * 2), "Glucose": [100, 500, 20]}
    assert events.filter(variable="NA")["subject_id"].to_list() == [2**53 + 1] * 2
    assert dataset.subjects["age", "sex", "race"].rows() == [
        (60, "female", "asian"),
        (40, "male", None),
    ]


def test_each_table_s_counts_add_up_and_death_is_no_condition(tmp_path):
    tables = omop.recipe(write(tmp_path), variables=["Glucose"])
    lines = {(table, outcome): rows for table, outcome, rows in tables.counts().rows()}
    assert {outcome: n for (table, outcome), n in lines.items() if table == "measurement"} == {
        "read": 10,
        "dropped: no person": 1,
        "dropped: no numeric value": 1,
        "a limit such as <0.1, read as that number": 2,
        "dropped: not one of the variables": 4,
        "kept": tables.events.collect().height,
    }
    assert lines["death", "dropped: it would leak"] == 1
    assert set(tables.conditions.collect()["code"]) == {
        "drug//lisinopril",
        "diagnosis//type 2 diabetes mellitus",
        "procedure//dialysis",
        "visit//inpatient visit",
    }


@pytest.mark.parametrize("word", ["glucose", "2345-7", "11", "GLU2"])
def test_a_variable_is_chosen_by_name_code_concept_or_source_value(tmp_path, word):
    events = omop.recipe(write(tmp_path), variables=[word]).events.collect()
    assert events["variable"].to_list() == ["Glucose"] * 4


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ClefError, match="PERSON and MEASUREMENT can't be found"):
        omop.recipe(tmp_path)
    with pytest.raises(ClefError, match="Near it: 'Glucose'"):
        omop.recipe(write(tmp_path), variables=["glucos"])
    with pytest.raises(
        ClefError, match="1 of the 1 rows of DRUG_EXPOSURE have no drug_exposure_st"
    ):
        omop.recipe(write(tmp_path, drug_exposure="person_id,drug_concept_id\n1,21"))
    with pytest.raises(ClefError, match="no column 'measurement_concept_id'"):
        omop.recipe(write(tmp_path, measurement="person_id,value_as_number\n1,2"))


def test_without_a_vocabulary_a_concept_takes_its_commonest_source_value(tmp_path):
    tables = omop.recipe(write(tmp_path / "raw", **WITHOUT_VOCABULARY))
    units = set(tables.events.select("variable", "unit").collect().rows())
    assert units == {("WT", "KG"), ("WT", "LB"), ("GLU", "mg/dL"), ("NA", None)}
    assert conditions(tmp_path / "raw", "drug", "code", "value") == [("drug//lisinopril tab", 2)]
    named = omop.recipe(tmp_path / "raw", vocabulary=write(tmp_path / "athena", person=None))
    assert "Glucose" in named.events.collect()["variable"]


def test_concepts_that_share_a_name_stay_apart(tmp_path):
    concept = TABLES["concept"].replace("Body weight", "Glucose")
    events = omop.recipe(write(tmp_path, concept=concept)).events.collect()
    assert set(events["variable"]) == {"Glucose", "Glucose (concept 10)", "NA"}


def test_a_large_table_s_variables_are_chosen_on_a_sample_of_whole_persons(tmp_path, monkeypatch):
    monkeypatch.setattr("clef_recipes.sources.omop.variables.SAMPLE_ROWS", 4)
    events = omop.recipe(write(tmp_path), top=1).events.collect()
    assert events["variable"].to_list() == ["Glucose"] * 4


def test_drugs_become_ingredients_with_amounts_and_ends(tmp_path):
    drugs = under(
        DRUG,
        "1,21,2020-07-01,2020-07-01 10:00:00,2020-07-01,2,,,",  # two tablets at once
        "1,23,2020-07-02,,2020-07-11,10,10,,",  # a combination, for ten days
        "1,24,2020-07-03,2020-07-03 10:00:00,,5,,mL,",
        "1,21,2020-07-04,,2020-07-06,30,30,,",  # stopped after three days
        "1,21,2020-07-05,,2099-12-31,4,4,,",
        "1,25,2020-07-06,2020-07-06 10:00:00,,1,,,",  # of no known strength
        "1,21,2020-07-07,2020-07-07 10:00:00,,10,,mg,",  # ten tablets, or ten milligrams
        "1,20,2020-07-08,2020-07-08 10:00:00,,15,,mg,",
        "1,20,2020-07-08,2020-07-08 11:00:00,,3,,mL,",  # of an unknown solution
        "1,27,2020-07-09,,2020-07-11,1,3,,",  # a patch
    )
    found = conditions(write(tmp_path, drug_exposure=drugs), "drug", "code", "value", "unit", "end")
    assert found == [
        ("drug//lisinopril", 20, "mg", None),
        ("drug//hydrochlorothiazide", 250, "mg", july(12)),
        ("drug//lisinopril", 200, "mg", july(12)),
        ("drug//lisinopril", 5, "mg", None),
        ("drug//lisinopril", pytest.approx(30), "mg", july(7)),
        ("drug//lisinopril", 40, "mg", july(9)),
        ("drug//lisinopril", None, None, None),
        ("drug//lisinopril", None, None, None),
        ("drug//lisinopril", 15, "mg", None),
        ("drug//lisinopril", None, None, None),
        ("drug//fentanyl", pytest.approx(1.8), "mg", july(12)),
    ]


def test_a_bare_date_follows_its_day_s_measurements_but_a_real_midnight_stays(tmp_path):
    rows = [
        "1,10,2020-07-01,2020-07-01 00:00:00,,1,,,,,",  # never at any other time
        "1,10,2020-07-02,2020-07-02 00:00:00,08:30,2,,,,,",
        "1,11,2020-07-01,2020-07-01 00:00:00,,3,,,,,",  # charted round the clock
        "1,11,2020-07-01,2020-07-01 12:00:00,,4,,,,,",
        "1,11,2020-07-02,,,5,,,,,",
    ]
    write(tmp_path, measurement=under(MEASUREMENT, *rows))
    times = omop.recipe(tmp_path).events.sort("value").collect()["time"].to_list()
    late = 23, 59, 59
    assert times == [july(1, *late), july(2, 8, 30), july(1), july(1, 12), july(2, *late)]
    assert conditions(tmp_path, "procedure", "time") == [(july(2, *late),)]


def test_where_measurements_have_only_dates_nothing_is_moved(tmp_path):
    write(
        tmp_path, measurement=under(MEASUREMENT, *(f"1,11,2020-07-0{n},,,{n},,,,," for n in "12"))
    )
    assert omop.recipe(tmp_path).events.collect()["time"].sort().to_list() == [july(1), july(2)]
    assert conditions(tmp_path, "procedure", "time") == [(july(2),)]


@pytest.mark.parametrize(
    ("row", "known"),
    [
        ("2020-07-01,2020-07-01 07:00:00,7,0", july(5, 15)),
        ("2020-07-01,,7,0", july(5, 15)),
        ("2020-07-02,2020-07-02 11:00:00,7,32896", july(5, 15)),
        ("2020-07-02,2020-07-02 11:00:00,7,0", july(2, 11)),
        ("2020-07-01,2020-07-01 07:00:00,7,32890", july(1, 7)),
        ("2020-07-01,2020-07-01 07:00:00,,0", july(1, 7)),
    ],
)
def test_a_billing_diagnosis_is_known_at_discharge(tmp_path, row, known):
    write(tmp_path, condition_occurrence=under(CONDITION, f"1,40,{row},,"))
    assert conditions(tmp_path, "diagnosis", "time") == [(known,)]


def as_gzip_in_capitals(rows, path):
    text = rows.rename(str.upper).write_csv(quote_style="always", line_terminator="\r\n")
    path.with_name(f"{path.name.upper()}.csv.gz").write_bytes(
        gzip.compress(text.encode("utf-8-sig"))
    )


def as_athena_does(rows, path):
    if path.name == "concept":
        rows = pl.concat([rows, pl.DataFrame({"concept_name": '"5 inch needle'})], how="diagonal")
    rows = rows.with_columns(pl.col("^.*_date$").str.replace_all("-", ""))
    folder = path.parent / ("vocab" if path.name in VOCABULARY else "")
    folder.mkdir(exist_ok=True)
    rows.write_csv(folder / f"{path.name}.csv", separator="\t", quote_style="never")


def as_parquet_parts(rows, path):
    typed = pl.read_csv(StringIO(rows.write_csv()), try_parse_dates=True)
    typed = typed.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC"))
    for number, part in enumerate(typed.iter_slices(4)):
        part.write_parquet(path / f"part-{number}.snappy.parquet", mkdir=True)
    (path / "_SUCCESS").touch()


def as_numbered_files_with_null(rows, path):
    for number, part in enumerate(rows.iter_slices(4)):
        part = part.with_columns(pl.col("^.*_datetime$") + " UTC")
        part.write_csv(path.with_name(f"{path.name}_{number:012}.csv"), null_value="NULL")


def as_semicolons(rows, path):
    rows.write_csv(path.with_suffix(".csv"), separator=";")


@pytest.mark.parametrize(
    "save",
    [
        as_gzip_in_capitals,
        as_athena_does,
        as_parquet_parts,
        as_numbered_files_with_null,
        as_semicolons,
    ],
)
def test_every_layout_gives_the_same_tables(tmp_path, save):
    for file in write(tmp_path / "plain").iterdir():
        save(pl.read_csv(file, infer_schema=False), tmp_path / file.stem)
    for ours, plain in zip(stored(tmp_path), stored(tmp_path / "plain"), strict=True):
        assert_frame_equal(ours, plain)


def test_cohorts_get_standard_and_source_codes_deaths_and_observation_periods(tmp_path):
    tables = omop.cohort_tables(write(tmp_path))
    coded = set(tables.conditions.select("code", "system", "time").collect().rows())
    assert coded >= {
        ("diagnosis//44054006", "SNOMED", july(1, 7)),
        ("diagnosis//E11.9", "ICD10CM", july(1, 7)),
        ("diagnosis//40", "OMOP", july(1, 7)),
        ("drug//29046", "RxNorm", july(1, 10)),
        ("drug//lisinopril", None, july(1, 10)),
        ("discharge//inpatient visit", None, july(5, 15)),
        ("death", None, datetime(2020, 9, 1, 23, 59, 59)),
        ("observation//start", None, datetime(2019, 1, 1)),
        ("observation//end", None, datetime(2020, 9, 1, 23, 59, 59)),
    }
    glucose = tables.events.filter(variable="lab//2345-7").collect()
    assert glucose["system", "unit"].rows() == [("LOINC", "mg/dL")] * 4


def test_only_persons_and_measurements_are_needed(tmp_path):
    others = dict.fromkeys(TABLES.keys() - {"person", "measurement"})
    write(tmp_path, **others | {"drug_exposure": DRUG})
    assert omop.recipe(tmp_path).conditions.collect().is_empty()
    (tmp_path / "measurement.csv").unlink()
    assert omop.cohort_tables(tmp_path).events.collect().is_empty()


def test_seqcf_builds_a_cohort_from_the_folder(tmp_path):
    (tmp_path / "study.toml").write_text(
        'index = ["visit//inpatient"]\noutcome = { codes = ["death"] }\nbuffer_days = 1\n'
        '[taxonomy]\nimmutable = ["E11"]\nintervention = ["Lisinopril"]\n'
    )
    (write(tmp_path / "raw") / "metadata.csv").write_text("name\n")
    cohort = build_cohort(tmp_path / "raw", tmp_path / "study.toml").cohort
    ever = [pl.max_horizontal(pl.col(f"^{name}_.*$")) for name in ("E11", "Lisinopril")]
    assert cohort.sort(pl.first()).select("outcome", *ever).rows() == [(1, 1, 1), (0, 0, 0)]
