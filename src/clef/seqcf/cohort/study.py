"""The study file: its index event, outcome and concepts, and which of those may change."""

import tomllib
from graphlib import CycleError, TopologicalSorter
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from clef.errors import ClefError, nearest
from clef.outputs import read_manifest

PERIODS = ("history", "past", "last")
ROLES = ("immutable", "controllable", "intervention")
INDEX, OUTCOME_EVENT, END = "the index", "the outcome", "the end"  # as messages name them
COMPETING = "the competing event"
BUILT_IN = ("longcovid", "eicu", "mimic")
# A fitted study's folder. Its models name their columns by position, so a change to Design needs
# a new version.
KIND, FORMAT_VERSION, STUDY_FILE = "study", 2, "study.json"
CAVEAT = "These results are hypotheses from observational data, not advice on care."
# A file with no taxonomy of its own adjusts the default study, and takes these from it.
_INHERITED = ("index", "outcome", "taxonomy", "pathways", "indications", "concepts")


def split_feature(name: str) -> tuple[str, int] | None:
    """`N17_last` as its concept and the period's position, or None for any other name."""
    tidy = name.strip()
    for period, suffix in enumerate(PERIODS):
        concept, separator = tidy[: -len(suffix) - 1], tidy[-len(suffix) - 1 : -len(suffix)]
        if concept and separator in ("_", " ", "-", ".") and tidy.casefold().endswith(suffix):
            return concept, period
    return None


def _listed(value: Any) -> Any:
    """A list of text. A code such as 44054006 needs no quotes."""
    items = [value] if type(value) in (str, int) else value
    if not isinstance(items, list):
        return items
    return [str(item) if type(item) is int else item for item in items]


def _edge(value: Any) -> Any:
    ends = [end.strip() for end in value.split("->")] if isinstance(value, str) else value
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError(f'{value!r} is not an edge. Write it as "Glucose_H -> N17"')
    return ends


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_listed)]
Edge = Annotated[tuple[str, str], BeforeValidator(_edge)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = nearest(key, cls.model_fields)
                raise ValueError(f"unknown key {key!r}. The nearest keys here are {close}")
        return given


class Codes(_Section):
    """The events that make up a concept. A bare list stands for `prefixes`."""

    prefixes: Names = ()
    codes: Names = ()
    contains: Names = ()
    excludes: Names = ()
    system: str | None = None  # of `prefixes` and `codes`
    icd9: Names = ()
    above: float | None = None
    below: float | None = None
    unit: str | None = None  # of `above` and `below`
    flags: Names = ()

    @property
    def terms(self) -> tuple[str, ...]:
        return (*self.prefixes, *self.codes, *self.contains, *self.icd9)

    @property
    def thresholds(self) -> list[float]:
        return [bound for bound in (self.above, self.below) if bound is not None]

    @model_validator(mode="after")
    def _unit_is_of_a_threshold(self) -> Self:
        if self.unit and not self.thresholds:
            raise ValueError("`unit` is that of a threshold. Add `above` or `below`")
        return self


CodeSet = Annotated[
    Codes,
    BeforeValidator(lambda given: {"prefixes": given} if isinstance(given, str | list) else given),
]


class Taxonomy(_Section):
    immutable: Names = ()
    controllable: Names = ()
    intervention: Names = ()

    @model_validator(mode="after")
    def _one_class_each(self) -> Self:
        seen: dict[str, str] = {}
        for role in ROLES:
            for concept in getattr(self, role):
                if seen.setdefault(concept.casefold(), role) != role:
                    first = seen[concept.casefold()]
                    raise ValueError(
                        f"{concept!r} is both {first} and {role}. Keep it in one class"
                    )
        return self


class Matching(_Section):
    on: Names = ()
    bands: dict[str, Annotated[float, Field(gt=0)]] = {}
    controls_per_case: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0)


class GraphRules(_Section):
    force: tuple[Edge, ...] = ()
    forbid: tuple[Edge, ...] = ()
    two_sided: bool = False
    min_support: int = Field(default=10, ge=1)
    false_discovery_rate: float = Field(default=0.05, gt=0, le=1)


class Study(_Section):
    name: str = "Study"
    index: CodeSet | None = None
    outcome: CodeSet | None = None
    end: CodeSet | None = None
    competing: CodeSet | None = None
    observed_days_after_end: float | None = Field(default=None, ge=0, le=100_000)
    follow_up_days: float = Field(default=365, gt=0, le=100_000)
    buffer_days: float = Field(default=30, ge=0, le=100_000)
    baseline_days: float = Field(default=0, ge=0, le=100_000)
    chronic_coded_at_end: bool = False
    mark_unmeasured: bool = False
    time_unit: Literal["days", "hours", "minutes"] = "days"
    keep_prior_outcome: bool = False
    covariates: Names | None = None
    gamma: float = Field(default=2.0, ge=1)
    epsilon: float = Field(default=0.01, ge=0, lt=1)
    matching: Matching = Matching()
    taxonomy: Taxonomy = Taxonomy()
    pathways: dict[str, Names] = {}
    indications: dict[str, str] = {}
    graph: GraphRules = GraphRules()
    concepts: dict[str, CodeSet] = {}

    @property
    def roles(self) -> dict[str, str]:
        """The class of each concept in the taxonomy."""
        return {concept: role for role in ROLES for concept in getattr(self.taxonomy, role)}

    @property
    def all_concepts(self) -> dict[str, Codes]:
        """The codes of every concept: the taxonomy's, as it spells them, and then the others."""
        spelling = {concept.casefold(): concept for concept in self.roles}
        defined = {spelling.get(c.casefold(), c): codes for c, codes in self.concepts.items()}
        return dict.fromkeys(self.roles, Codes()) | defined

    @property
    def sought(self) -> dict[str, Codes]:
        """The codes of all the concepts, and then of the events that set a patient's timeline."""
        timeline = {INDEX: self.index, OUTCOME_EVENT: self.outcome, END: self.end}
        timeline[COMPETING] = self.competing
        return self.all_concepts | {name: codes for name, codes in timeline.items() if codes}

    @property
    def pathway_edges(self) -> list[tuple[str, str]]:
        return [(drug, target) for drug, targets in self.pathways.items() for target in targets]

    def treatments_for(self, concept: str) -> list[str]:
        return [drug for drug, target in self.pathway_edges if target == concept]

    def changed(self, **keys: Any) -> "Study":
        """A copy with other values for some top-level keys, checked as a file's would be."""
        return _validated(self.model_dump() | keys, "The options")

    @field_validator("graph")
    @classmethod
    def _forward_in_time(cls, rules: GraphRules) -> GraphRules:
        for source, target in rules.force:
            start = (source, len(PERIODS)) if source == "outcome" else split_feature(source)
            end = split_feature(target) or (target, len(PERIODS) - (target != "outcome"))
            if (source, target) in rules.forbid:
                raise ValueError(f"{source} -> {target} is both forced and forbidden. Keep one")
            if start and start[1] > end[1]:
                raise ValueError(
                    f"{source} -> {target} runs backward in time, which would allow a cycle. "
                    "Reverse or remove it"
                )
        return rules

    @model_validator(mode="after")
    def _has_the_end_that_it_refers_to(self) -> Self:
        if self.observed_days_after_end is not None and not self.end:
            raise ValueError("observed_days_after_end counts from the last `end` event. Add `end`")
        if self.chronic_coded_at_end and not self.end:
            raise ValueError("chronic_coded_at_end needs the codes of a stay's end. Add `end`")
        return self

    @model_validator(mode="after")
    def _without_cycles(self) -> Self:
        order: TopologicalSorter[str] = TopologicalSorter()
        spelling: dict[str, str] = {}
        for edge in [*self.pathway_edges, *self.graph.force]:
            source, target = (spelling.setdefault(end.casefold(), end) for end in edge)
            order.add(target, source)
        try:
            order.prepare()
        except CycleError as error:
            raise ValueError(
                f"pathways and graph.force make a cycle, {' -> '.join(error.args[1])}. Remove one "
                "of its edges, or name the periods, as in N17_past -> Creatinine_H_last"
            ) from None
        return self

    @model_validator(mode="after")
    def _pathways_follow_the_taxonomy(self) -> Self:
        wanted = [
            *(("pathways", drug, "intervention") for drug in self.pathways),
            *((f"pathways.{drug}", to, "controllable") for drug, to in self.pathway_edges),
            *(("indications", drug, "intervention") for drug in self.indications),
        ]
        for place, concept, role in wanted:
            if self.roles.get(concept) != role:
                raise ValueError(
                    f"{place} names {concept!r}, which is not in taxonomy.{role}. "
                    "Add it there, or correct the name"
                )
        return self


StudySource = Study | str | Path | None


def study_text(name: str = "longcovid") -> str:
    """A built-in study file, to start from."""
    if name not in BUILT_IN:
        raise ClefError(f"There is no built-in study {name!r}. Choose {' or '.join(BUILT_IN)}.")
    return files("clef.seqcf").joinpath(f"studies/{name}.toml").read_text(encoding="utf-8")


def load_study(source: StudySource = None) -> Study:
    """A TOML file, a fitted study's folder, the name of a built-in study, or the default."""
    if isinstance(source, Study):
        return source
    if source is None or (str(source) in BUILT_IN and not Path(source).is_file()):
        return Study(**tomllib.loads(study_text(str(source or BUILT_IN[0]))))
    path = Path(source).expanduser()
    if path.is_dir():
        read_manifest(path, KIND, FORMAT_VERSION)
        return study_from_json((path / STUDY_FILE).read_bytes(), str(path / STUDY_FILE))
    if not path.is_file():
        raise ClefError(
            f"There is no study file at {path}. Start one with `clef seqcf study > study.toml`, "
            f"or name a built-in study: {', '.join(BUILT_IN)}."
        )
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ClefError(f"{path} is not TOML in UTF-8: {error}.") from None
    if "taxonomy" not in keys:
        default = tomllib.loads(study_text())
        keys = {key: default[key] for key in _INHERITED} | keys
        if isinstance(keys["concepts"], dict):  # defining one concept keeps the others' defaults
            keys["concepts"] = default["concepts"] | keys["concepts"]
    return _validated({"name": path.stem} | keys, str(path))


def study_from_json(text: bytes, label: str) -> Study:
    return _validated(text, label)


def _validated(keys: dict[str, Any] | bytes, label: str) -> Study:
    try:
        return Study.model_validate_json(keys) if isinstance(keys, bytes) else Study(**keys)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"] if isinstance(part, str))
        fault = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "json_invalid"):
            fault += f", and it is {first['input']!r}"
        raise ClefError(f"{label}{f', at {place}' if place else ''}: {fault}.") from None
