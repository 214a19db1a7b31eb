"""A run's methods paragraph, from its stored settings and its dataset."""

from collections.abc import Iterator
from pathlib import PurePath

from clef.cells.steps import REPLICATES
from clef.datasets.dataset import Dataset
from clef.effects.verdicts import LEVEL
from clef.evaluation.evaluate import Evaluation
from clef.evaluation.metrics import BOOTSTRAPS
from clef.options import Head, Mode
from clef.report.prose import SOFTWARE, counted, in_a_list
from clef.training.optimiser import takes_orthogonal_steps
from clef.training.rounds import transitions
from clef.training.trained import Trained

_FALSE_DISCOVERIES = (
    f"Across all effects, the false discovery rate was controlled at {LEVEL:.0%} by the weighted "
    "method of Benjamini and Hochberg."
)
_EMBEDDINGS = {
    "words": "the words of their names",
    "hierarchy": "their place in their code system",
    "graph": "a knowledge graph",
    "file": "supplied vectors",
    "text": "a language model",
    "esm2": "their protein sequences",
}


def run_methods(trained: Trained, dataset: Dataset, scores: Evaluation) -> str:
    """`dataset` was scored. The training subjects are counted only if it is the run's own."""
    own = dataset if dataset.fingerprint == trained.fingerprint else None
    parts = _data(trained, own), _model(trained, own), _scoring(dataset, scores, own is not None)
    return " ".join([SOFTWARE, *(s for part in (*parts, _effects(trained, own)) for s in part)])


def _data(trained: Trained, own: Dataset | None) -> Iterator[str]:
    schema = trained.schema
    inputs = [counted(len(schema.variables), "variable")]
    if codes := int((schema.vocabulary.table["subjects"] > 0).sum()):
        inputs.append(counted(codes, "condition code"))
    if statics := schema.statics.columns:
        inputs.append(f"static features ({in_a_list(statics)})")
    subjects = f"{counted(_subjects(own, 'train'), 'subject')} of " if own else ""
    name = (own.path.resolve() if own else trained.dataset).name
    yield f"The model was trained on {subjects}the dataset {name}, with {in_a_list(inputs)}."
    if atlas := trained.atlas:
        yield (
            f"Each subject was a walk through {counted(atlas.cells.height, 'cell')} of a time "
            f"course, measured on {counted(atlas.cells['day'].n_unique(), 'day')} and linked by "
            "transport maps."
        )
    if codes:
        embedder = schema.vocabulary.embedder
        model = f" ({embedder.model})" if embedder.model else ""
        yield f"Codes were embedded by {_EMBEDDINGS[embedder.kind]}{model}."


def _model(trained: Trained, own: Dataset | None) -> Iterator[str]:
    options = trained.options
    head = "concept head" if options.head is Head.CLEF else "direct head"
    heads = counted(options.members, f"{'' if options.ffn else 'linear '}{head}")
    pretrained = " on a pretrained MOMENT" if trained.forecaster.moment else ""
    target = "any later measurement" if options.mode is Mode.DELAYED else "the next measurement"
    yield (
        f"The forecaster was a {options.layers}-layer {options.encoder} encoder of width "
        f"{options.width}{pretrained}, with {heads}, and it learnt to forecast {target}."
    )
    if options.programmes:
        yield "It read genes through programmes of co-expressed genes."
    if options.from_run:
        yield f"Its weights started from those of the run {PurePath(options.from_run).name}."
    rows = sum(shard.steps for shard in own.shards("train")) if own else 0
    steps = round(rows * trained.schema.pace.step_share)
    muon = ", with Muon's steps for hidden matrices," * takes_orthogonal_steps(options, steps)
    yield (
        f"It was fitted by AdamW{muon} for up to {counted(options.max_steps or 0, 'step')} "
        f"(batch size {options.batch_size:,}, learning rate {options.learning_rate:g}, weight "
        f"decay {options.weight_decay:g}, dropout {options.dropout:g}, seed {options.seed})."
    )
    if own and transitions(own.shards("val")).any():
        yield (
            "The weights were chosen, and the 90% prediction intervals calibrated, on "
            f"{counted(_subjects(own, 'val'), 'validation subject')}."
        )
    elif own:
        yield (
            "No validation subject was measured twice, so the weights were chosen and the "
            "intervals calibrated on the training subjects."
        )


def _scoring(dataset: Dataset, scores: Evaluation, is_own: bool) -> Iterator[str]:
    other = "" if is_own else f" of another dataset, {dataset.path.resolve().name}"
    yield (
        f"Forecasts were scored on {counted(scores.subjects, 'subject')} of the {scores.split} "
        f"split{other}, after a warm-up of {counted(scores.warmup, 'step')}, against the "
        f"last value and a vector autoregression, with 95% intervals from {BOOTSTRAPS} bootstrap "
        "samples of subjects."
    )


def _effects(trained: Trained, own: Dataset | None) -> Iterator[str]:
    if trained.schema.vocabulary.table.is_empty():
        return
    if trained.effects.is_converted:
        yield "The effects were converted from those of an earlier version of Clef."
        return
    if trained.atlas:
        yield (
            "The effect of each code on each gene was estimated by moving cells along the maps, "
            f"with 95% intervals from {REPLICATES - 1} Bayesian bootstrap samples of cells. "
            f"{_FALSE_DISCOVERIES} A code that was no experiment marks only a branch that cells "
            "took."
        )
        return
    whom, clusters = "", "subject or group"
    if own:
        count = own.subjects.height - _subjects(own, "test") * own.has_named_test
        whom = (
            f" in {counted(count, 'subject')}" + ", leaving out the test split" * own.has_named_test
        )
        clusters = "group" if "group" in own.subjects else "subject"
    yield (
        "The effect of each code on each variable was estimated apart from the forecaster, by "
        f"g-estimation of a structural nested mean model{whom}. It was adjusted for earlier "
        "measurements, static features and past doses, with 95% intervals from a sandwich "
        f"variance clustered by {clusters}. {_FALSE_DISCOVERIES} The estimates assume that "
        "nothing unmeasured prompted both a treatment and its outcome."
    )


def _subjects(dataset: Dataset, split: str) -> int:
    return sum(shard.subjects for shard in dataset.shards(split))
