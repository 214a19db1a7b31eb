"""Starting from another cohort's run: `fit --from`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from clef.errors import ClefError
from clef.features.batches import token_width
from clef.features.pace import Pace
from clef.features.schema import Schema
from clef.model.forecaster import Forecaster
from clef.options import Options
from clef.tables.clock import Clock
from clef.tables.drug_names import generic_of
from clef.tables.units import conversion, conversion_between, first_few
from clef.tables.variable_names import usual_name
from clef.training.trained import Trained

ARCHITECTURE = ("encoder", "head", "ffn", "width", "layers", "members", "moment_model")
ENCODER = ("embed.", "encoder.", "present.")
TOKEN_PARTS = 4  # for each variable


def share_of_rate(name: str, training_steps: int) -> float:
    """Of the learning rate, for a weight that starts from another run.

    A small cohort would soon overwrite what was learnt, most of all in the encoder. On the eICU
    labs' validation split, these shares gave 0.5% less error than the full rate did.
    """
    if name.startswith(ENCODER):
        return min(training_steps / 100_000, 1)
    return float(np.clip((training_steps / 10_000) ** 0.5, 0.3, 1))


def with_architecture_of(source: Trained, options: Options) -> Options:
    """An option left at its default takes the source's value, and any other must equal it."""
    source.require_copula("--from")
    if source.options.programmes or options.programmes:
        raise ClefError(
            "--from can't be used with the gene model, whose programmes belong to one dataset. "
            "Leave it out, or fit both runs with --no-programmes."
        )
    theirs = {name: getattr(source.options, name) for name in ARCHITECTURE}
    for name, value in theirs.items():
        if getattr(options, name) not in (value, getattr(Options, name)):
            raise ClefError(
                f"{options.from_run} was fitted with {name} {value}, and a fit that starts from "
                f"it must have the same. Leave out --{name.replace('_', '-')}."
            )
    return replace(options, **theirs)


@dataclass(frozen=True)
class Transfer:
    """Each match is the place in the source of one of the new run's, or -1."""

    source: Trained
    schema: Schema

    @classmethod
    def of(cls, source: Trained, run: str, schema: Schema) -> "Transfer":
        transfer = cls(source, schema)
        if (transfer.variables < 0).all():
            raise ClefError(
                f"{run} has none of this dataset's variables: its own are "
                f"{first_few(list(transfer.source.schema.variables))}. Name the variables alike in "
                "both, or leave out --from."
            )
        return transfer

    @cached_property
    def variables(self) -> np.ndarray:
        """Levels have no unit, so two units need only measure the same thing."""
        ours, theirs = self.schema, self.source.schema
        found = _matches(ours.variables, theirs.variables, usual_name)
        for column in np.flatnonzero(found >= 0):
            name = ours.variables[column]
            unit, other = ours.units.get(name), theirs.units.get(theirs.variables[found[column]])
            if unit and other and conversion_between(unit, other, name) is None:
                found[column] = -1
        return found

    @cached_property
    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The matches of the common codes, and each one's usual dose over the source's."""
        ours, theirs = (
            schema.vocabulary.table.head(schema.vocabulary.slot_count)
            for schema in (self.schema, self.source.schema)
        )
        found = _matches(ours["code"].to_list(), theirs["code"].to_list(), _usual_code)
        doses = np.ones(len(found))
        for row in np.flatnonzero(found >= 0).tolist():
            dose, unit = ours["dose", "unit"].row(row)
            other_dose, other_unit = theirs["dose", "unit"].row(int(found[row]))
            if unit and other_unit and (factor := conversion(unit, other_unit)) is None:
                found[row] = -1
            elif unit and other_unit and factor and dose and other_dose:
                doses[row] = min(dose * factor / other_dose, 5)
        return found, doses

    def pace(self) -> Pace:
        """In a unit of time that makes the shared variables' gaps as long as in the source."""
        ours, theirs, shared = self.schema.pace, self.source.schema.pace, self.variables >= 0
        unit = theirs.unit * float(np.median(ours.own[shared] / theirs.own[self.variables[shared]]))
        return replace(ours, unit=unit, lags=ours.lags * ours.unit / unit)

    def describe(self) -> str:
        theirs, codes = self.source.schema.variables, self.codes[0]
        named = [
            name if name == theirs[match] else f"{name} ({theirs[match]})"
            for name, match in zip(self.schema.variables, self.variables, strict=True)
            if match >= 0
        ]
        return (
            f"Matched {np.count_nonzero(codes >= 0)} of {len(codes)} common codes, and "
            f"{len(named)} of {len(self.variables)} variables: {', '.join(named[:40])}."
        )

    @torch.no_grad()
    def start(self, forecaster: Forecaster) -> None:
        """Copy the source's weights. A new variable or feature starts with no say in the rest."""
        theirs = dict(self.source.forecaster.named_parameters())
        for name, weight in forecaster.named_parameters():
            source = theirs[name]
            if name in ("embed.weight", "present.weight"):
                weight.copy_(_taken(source, 1, self._inputs(source.shape[1])[: weight.shape[1]]))
            elif name.endswith(("variable_bias", "variable_gain", "identity.weight")):
                is_new = torch.from_numpy(self.variables < 0)[:, None]
                typical = source.mean(-2, keepdim=True)
                weight.copy_(_taken(source, -2, self.variables) + is_new * typical)
            elif name == "conditions.responses.own":
                weight.copy_(self._responses(source))
            elif weight.shape == source.shape:
                weight.copy_(source)

    def _inputs(self, width: int) -> np.ndarray:
        """The matches of the encoder's inputs: tokens, clocks, static features and conditions."""
        theirs, count = self.source.schema, len(self.source.schema.variables)
        parts = [
            np.where(self.variables < 0, -1, self.variables + count * n) for n in range(TOKEN_PARTS)
        ]
        clocks = np.arange(TOKEN_PARTS * count, token_width(theirs))
        statics = _matches(self.schema.statics.labels, theirs.statics.labels, str.casefold)
        statics[statics >= 0] += token_width(theirs)
        conditions = np.arange(token_width(theirs) + theirs.statics.width, width)
        return np.concatenate([*parts, clocks, statics, conditions])

    def _responses(self, source: Tensor) -> Tensor:
        """[codes, lags and the lasting part, V]. Only timestamps say how two paces compare."""
        ours, theirs, (codes, doses) = self.schema, self.source.schema, self.codes
        are_timed = ours.clock is theirs.clock is Clock.TIMESTAMP
        lags = ours.pace.lags[:-1] * (ours.pace.unit / theirs.pace.unit if are_timed else 1)
        knots = np.eye(len(theirs.pace.lags))
        mixing = np.array([np.interp(lags, theirs.pace.lags, knot) for knot in knots]).T
        mixing[:, -1] = 0  # at the last lag the passing part has faded, and the lasting one is here
        mixing = np.vstack([mixing, knots[-1]])
        curves = _taken(_taken(source, 0, codes), 2, self.variables)
        return torch.from_numpy(doses[:, None, None] * mixing).float() @ curves


def _matches(ours: Sequence[str], theirs: Sequence[str], key: Callable[[str], str]) -> np.ndarray:
    """By the very name or, where only one of theirs has it, by its key."""
    counts = Counter(map(key, theirs))
    by_key = {key(name): place for place, name in enumerate(theirs) if counts[key(name)] == 1}
    exact = {name: place for place, name in enumerate(theirs)}
    return np.array([exact.get(name, by_key.get(key(name), -1)) for name in ours], dtype=np.int64)


def _usual_code(code: str) -> str:
    kind, _, name = code.casefold().rpartition("//")
    return f"{kind}//{generic_of(name) or name}"


def _taken(weight: Tensor, dimension: int, matches: np.ndarray) -> Tensor:
    """With zeros where there is no match."""
    weight = weight.movedim(dimension, 0)
    padded = torch.cat([weight, weight.new_zeros(1, *weight.shape[1:])])
    return padded[torch.from_numpy(matches)].movedim(0, dimension)
