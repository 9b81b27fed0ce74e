"""Pretraining: raw or prepared text in, a model folder out."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file

from stylebert.console import log
from stylebert.corpus.examples import Examples
from stylebert.corpus.mixture import Mixture
from stylebert.corpus.stored import Corpus, is_one_prepared, token_counts
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.noise.masking import Masker
from stylebert.noise.similar_words import SIMILAR_WORDS_FILE, SimilarWords
from stylebert.noise.speller_tables import count_speller
from stylebert.pretraining.changes import apply_changes
from stylebert.pretraining.data import corpora_of, open_corpora, prepare_data
from stylebert.pretraining.objective import OBJECTIVES
from stylebert.pretraining.scoring import Scorer
from stylebert.pretraining.start import build_model, describe_model
from stylebert.readers.documents import data_sources
from stylebert.settings.signatures import takes
from stylebert.settings.training import PretrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.checkpoints import Checkpoints
from stylebert.training.loop import Job, Trainer
from stylebert.training.masked_batches import MaskedBatches
from stylebert.training.models import save_run
from stylebert.training.run_folder import RunFolder, keep_earlier_defaults
from stylebert.training.runtime import Runtime

NO_OBJECTIVE = "none"
EVAL_EVERY = 1000
ENOUGH_HELD_OUT = 500  # tokens, for its loss to say which of two steps is the better


@takes(PretrainSettings)
def pretrain(config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Pretrains a new model or continues one, or resumes. Returns the held-out scores and the effort."""
    settings = PretrainSettings.resolve(config, **options)
    if settings.init:
        settings.refuse_given(["attention_start"], "with --init")
    keep_earlier_defaults(settings)
    model_config = describe_model(settings)
    if settings.objective != NO_OBJECTIVE:
        OBJECTIVES[settings.objective]  # an unknown name fails here, before anything is written
    for sources in filter(None, (*corpora_of(settings), settings.dev)):
        if not is_one_prepared(sources):
            data_sources(sources)  # a mistyped path fails before anything is written
    runtime = Runtime(settings)
    with RunFolder.open(settings, "pretrain", runtime) as run:
        folders, dev_folder = runtime.on_main(lambda: prepare_data(run, settings))
        if finished := run.result():
            return finished
        encoder, is_mixed = TextEncoder.load(folders[0]), len(folders) > 1
        corpora, parts = zip(*(open_corpora(folder, None if is_mixed else dev_folder) for folder in folders))
        dev = Corpus.open(dev_folder) if dev_folder else None if is_mixed else parts[0]
        sizes = np.array([len(corpus) for corpus in corpora])
        shares = np.array(settings.mix or sizes) / sum(settings.mix or sizes)
        counts = (shares * sizes.sum() / sizes) @ np.array([token_counts(folder) for folder in folders])
        model = build_model(settings, model_config, encoder, counts).to(runtime.device)
        if settings.speller:
            model.bert.set_speller(count_speller(corpora[0], encoder).to(runtime.device))
        log.info(f"{model.num_parameters():,} parameters; {sizes.sum():,} tokens to train on.")
        for number, (size, share) in enumerate(zip(sizes, shares), 1) if is_mixed else ():
            readings = share * sizes.sum() / size
            log.info(f"Corpus {number} is {share:.1%} of the examples, and is read {readings:.2f} times in an epoch.")
        scorer = Scorer(model, encoder, settings, runtime, corpora[0], dev, parts * is_mixed, shares, counts)

        if settings.objective == NO_OBJECTIVE:
            _keep_denoised_weights(model.eval(), run, runtime)
            scores, effort = (
                scorer() if scorer.tokens else {},
                {"steps": 0, "steps_per_epoch": 0, "tokens": 0, "tokens_per_second": 0, "evaluations": []},
            )
        else:
            similar = SimilarWords.load(run.path / SIMILAR_WORDS_FILE) if settings.uses_similar_words else None
            job = pretraining_job(model, corpora, encoder, settings, runtime, similar)
            if scorer.tokens:
                job.evaluate, job.merit = scorer, lambda scores: -scores["loss"]
            scores, effort = _train(Trainer(job, settings, runtime, encoder), settings, run, scorer.tokens)
        shown = {name: value for name, value in scores.items() if name.startswith(("loss", "accuracy", "pair"))}
        result = shown | {"parameters": model.num_parameters()} | effort
        data = {"corpus tokens": int(sizes.sum()), "tokens trained on": result["tokens"]}
        data["dev tokens"] = scorer.tokens or None
        runtime.on_main(lambda: save_run(run, model, encoder, data, scores, result))
        return result


def _train(trainer: Trainer, settings: PretrainSettings, run: RunFolder, dev_tokens: int) -> tuple[dict, dict]:
    """The held-out scores of the weights that the model is left with, and what it took."""
    job = trainer.job
    if not settings.eval_every and dev_tokens >= ENOUGH_HELD_OUT:
        # A model that reads a small corpus many times passes its best on the way.
        job.eval_every = min(EVAL_EVERY, max(trainer.steps.per_epoch, min(trainer.total_steps, 4000) // 20))
    log.info(trainer.describe())
    changes = trainer.runtime.on_main(lambda: apply_changes(run, trainer))
    progress = trainer.train()
    rates = job.describe(Counter(progress.tallies))
    log.info("Realised masking rates: " + ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items()))
    effort = trainer.effort() | {"rates": rates, "evaluations": progress.evaluations}
    effort |= {"changes": changes} if changes else {}
    if not progress.evaluations:
        return {}, effort
    best, last = trainer.best_evaluation(), progress.evaluations[-1]
    if best is not last:
        log.warning(
            f"The held-out loss rose from {best['loss']:.3f} at step {best['step']:,} to {last['loss']:.3f}, so the "
            f"model has the weights of step {best['step']:,}. More text would help more than more steps."
        )
    return best, {"best_step": best["step"]} | effort


def _keep_denoised_weights(model: StyleBertForPreTraining, run: RunFolder, runtime: Runtime) -> None:
    """A format 1 run that stopped while denoising ends with the weights that it had reached."""
    if path := runtime.on_main(Checkpoints(run.path).latest):
        weights = load_file(path / "weights.safetensors")
        model.load_state_dict({name.removeprefix("model."): weight for name, weight in weights.items()}, strict=False)


def pretraining_job(
    model: StyleBertForPreTraining,
    corpora: Sequence[Corpus],
    encoder: TextEncoder,
    settings: PretrainSettings,
    runtime: Runtime,
    similar: SimilarWords | None = None,
) -> Job:
    parts = [Examples(corpus, encoder, settings.max_length, settings.pair_task) for corpus in corpora]
    mixture = Mixture(parts, settings.mix) if len(parts) > 1 else None
    examples = mixture or parts[0]
    masker = Masker(settings, encoder, similar)
    masked = MaskedBatches(examples, masker, model.config, runtime.fuses_attention())
    objective = OBJECTIVES[settings.objective](model, masked, settings)
    return Job(
        objective,
        len(examples),
        objective.batch,
        eval_every=settings.eval_every or EVAL_EVERY,
        describe=objective.rates,
        is_even=True,
        examples_at=mixture.examples_at if mixture else None,
    )
