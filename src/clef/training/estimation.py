"""The LightningModule that estimates effects, by g-estimation on the frozen forecaster's h_x.

Only the conditions between a pair's origin and the next step were decided on the history that the
pair sees, so only they teach the curves. Later ones answer to measurements that it doesn't see:
their current estimates are subtracted from the target, with no gradient. What a propensity head
expects to be given is subtracted from what was given, so the curves learn from the surprise
alone, and are right if either that head or the untreated baseline is.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, poisson_nll_loss

from clef.data.batches import STATE_WIDTH, Batch
from clef.data.doses import Links
from clef.data.histories import DISTANCES
from clef.data.schema import Schema
from clef.data.treatments import REPLICATES, EffectExamples, draw_next_steps
from clef.model.concept import ConceptEncoder
from clef.model.effects import (
    HIDDEN,
    Effects,
    bounded,
    context_of,
    context_width,
    dose_sizes,
    log_gains,
    sum_curves,
)
from clef.model.forecaster import COEFFICIENT_SCALE, Forecaster, combine, describe_targets
from clef.model.layers import Dropout, squash
from clef.model.time import GAP_WIDTH, encode_gap
from clef.options import Options
from clef.training.learner import Learner

HUBER_DELTA = 2.0  # in typical changes: nearly squared error, because effects are means
# The half-sample replicates are not shrunk, so that "no clear effect" keeps its whole interval.
STANDARD_ERRORS = [4.5] + [0.0] * (REPLICATES - 1)
SMOOTHING = 0.02
PRIOR_SUBJECTS = (0, 10, 30, 100, 300, 1000)


class Estimation(Learner):
    model: Effects
    average: Effects
    unit: Tensor

    def __init__(
        self,
        schema: Schema,
        options: Options,
        forecaster: Forecaster,
        steps: int,
        batches_a_pass: float,
    ) -> None:
        super().__init__(Effects(schema, options.width), schema, options, steps, batches_a_pass)
        inputs, variables = context_width(schema, options.width), len(schema.variables)
        terms = 2 + DISTANCES.stop - DISTANCES.start
        self.forecaster = forecaster.requires_grad_(False).eval()
        self.subjects = torch.from_numpy(schema.vocabulary.common.subjects)
        self.dropout = Dropout((options.dropout or 0.0) * 0.1)
        self.propensity = nn.Sequential(
            nn.Linear(inputs + GAP_WIDTH, HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, schema.vocabulary.slot_count),
        )
        self.join = nn.Linear(2 * GAP_WIDTH, options.width)
        self.baseline = ConceptEncoder(
            1, variables, options.width, STATE_WIDTH + 4, terms, ffn=True
        )
        unit = schema.scaling.change * schema.scaling.spread
        self.register_buffer("unit", torch.tensor(unit).float())

    def loss(self, examples: EffectExamples) -> Tensor:
        batch, origins = examples.examples.batch, len(examples.taken)
        with torch.no_grad():
            forecast = self.forecaster(batch)
        context = self.dropout(context_of(batch, forecast.history)[:origins])
        next_gap = encode_gap(batch.gap[:origins])
        log_rates = self.propensity(torch.cat([context, next_gap], dim=1)).clamp(max=8) - 2
        surprise = poisson_nll_loss(log_rates, examples.taken, reduction="none").sum(1).mean()

        gains = log_gains(self.model.traits(context), self.model.sensitivity.own)
        effect = self._effect(examples, gains, log_rates.detach())
        history = forecast.history[batch.origin]
        untreated = self._untreated(
            batch, forecast.change.mean(0), history, next_gap[examples.start]
        )
        predicted = effect + torch.cat(
            [untreated, untreated.detach().expand(-1, REPLICATES - 1)], 1
        )

        # Distant targets are noisier, and would drown what near ones say about the gains.
        weight = self.weights(examples.examples, untreated[:, 0])
        weight = weight * (2 / (1 + batch.gap[batch.pair])).sqrt()
        # Gains centre on 1, or they would take over the size of an effect from its curve.
        off_centre = gains.mean(0).square().sum()
        errors = self._errors(predicted, examples) + off_centre
        return (errors * weight).sum() / max(len(weight), 1) + surprise

    @torch.no_grad()
    def regularise(self, rate: float) -> None:
        responses, interactions = self.model.responses, self.model.interactions
        evidence = self.evidence(responses)
        responses.smooth(rate * SMOOTHING, evidence)
        if own_gene := self.model.own_gene:
            # A factor moves most programmes a little, so a score test would cut true effects.
            # They are shrunk together when the fit ends.
            own_gene.responses.smooth(rate * SMOOTHING, self.evidence(own_gene.responses))
            interactions.own.zero_()
            return
        cuts = rate * self.noise_level(self.unit.new_tensor(STANDARD_ERRORS))
        clear = responses.shrink(cuts[:, None], evidence)[:, 0, 0].amax(1)
        interactions.shrink(cuts[0], torch.ones_like(interactions.own))
        # A gain on no clear effect is free to wander, and could blow noise up into one.
        kept = 0.9 + 0.1 * clear
        interactions.own.mul_(kept[:, None, None])
        self.model.sensitivity.own.mul_(kept[:, None])

    def on_fit_end(self) -> None:
        module = self.trainer.datamodule  # type: ignore[attr-defined]
        if self.model.own_gene and (shards := module.dataset.shards("val")):
            self._shrink_to_fit(draw_next_steps(module.rounds.read(shards[0])))

    @torch.no_grad()
    def _shrink_to_fit(self, held_out: list[EffectExamples]) -> None:
        """Scale each code's curves by n / (n + prior), with the prior that fits held-out steps.

        Walks reuse cells, so only other cells can tell how much of a curve is noise.
        """
        self.eval().model.load_state_dict(self.average.state_dict())
        curves = self.average.responses.own[:, :, 0]

        def shrunk(prior: float) -> Tensor:
            return curves * (self.subjects / (self.subjects + prior))[:, None, None]

        def error(prior: float) -> float:
            self.model.responses.own[:, :, 0] = shrunk(prior)
            return sum(float(self.loss(examples)) for examples in held_out)

        curves.copy_(shrunk(min(PRIOR_SUBJECTS, key=error)))

    def _effect(self, examples: EffectExamples, gains: Tensor, log_rates: Tensor) -> Tensor:
        """[N, R] what the doses in each gap did, beyond what the expected ones would have."""
        effects, given, batch = self.model, examples.given, examples.examples.batch
        curves = effects.responses.own
        sizes = dose_sizes(given, effects.sensitivity.own, effects.interactions.own)

        def total(links: Links) -> Tensor:
            place = examples.start[links.pair] * gains.shape[1] + given.code[links.dose]
            gain = gains.flatten().index_select(0, place).exp()
            return sum_curves(curves, given.code, sizes.index_select(0, links.dose) * gain, links)

        with torch.no_grad():
            later = total(examples.later)
        # Without its company here, an interaction would learn what the baseline misses.
        company = bounded(examples.lately @ effects.interactions.own[:, 0].T)
        expected = sum_curves(
            torch.tensordot((log_rates + gains + company).exp(), curves, 1),
            torch.arange(len(gains), device=self.device),
            torch.ones_like(batch.gap),
            examples.expected,
        )
        effect = (total(examples.first) - expected + later).transpose(1, 2)
        effect = effects.loadings.pick(effect, batch.pair, batch.variable)
        if own_gene := effects.own_gene:
            places = batch.pair * len(self.unit) + batch.variable
            later = own_gene.add(torch.zeros_like(effect), places, given, examples.later)
            effect = own_gene.add(effect + later.detach(), places, given, examples.first)
        return effect

    def _untreated(
        self, batch: Batch, forecast: Tensor, history: Tensor, next_gap: Tensor
    ) -> Tensor:
        """[N, 1] the change expected under usual care until the next step, and none after."""
        gaps = torch.cat([encode_gap(batch.gap), next_gap], dim=1)
        fused = self.dropout((1 + history) * (1 + self.join(gaps)) - 1)
        forecast = forecast[:, None]
        features = torch.cat([describe_targets(batch), squash(forecast)], dim=1)
        outputs = self.baseline(fused[None], features, batch.pair, batch.variable)[0]
        return forecast + combine(outputs, batch, forecast / COEFFICIENT_SCALE)[:, None]

    def _errors(self, predicted: Tensor, examples: EffectExamples) -> Tensor:
        """[N], least at the mean in the data's own units; an error in logs is least below it."""
        batch, truth = examples.examples.batch, examples.examples.change
        unit = self.unit[batch.variable, None]
        missed = ((truth[:, None] - predicted.detach()) * unit).clamp(-10, 10)
        in_own_units = missed.sinh() + examples.bend[:, None] * 2 * (missed / 2).sinh().square()
        target = predicted.detach() + in_own_units / unit
        errors = huber_loss(predicted, target, delta=HUBER_DELTA, reduction="none")
        return (errors * examples.included[batch.pair]).sum(1)
