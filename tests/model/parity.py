"""One real step on every rank, against what Transformers left beside a model's files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.huggingface_files import read_architecture


@dataclass(frozen=True)
class Parity:
    """Returns the largest relative errors over all ranks, for each folder and set of kernels."""

    folders: list[Path]
    parallel: ParallelSettings

    def __call__(self, rank):
        from fugaku_llm.train.rank_sync import from_every_rank

        worst = {}
        for folder in self.folders:
            for kernels in ("tuned", "torch"):
                pairs = [
                    pair for each in from_every_rank(self.errors(folder, kernels)) for pair in each
                ]
                # Of each kind, the largest comes last and stays.
                worst[f"{folder.name} {kernels}"] = dict(sorted(pairs, key=lambda pair: pair[1]))
        return worst

    def errors(self, folder, kernels):
        import torch

        from fugaku_llm.model.huggingface import HuggingFaceWeights
        from fugaku_llm.model.layers import Loss
        from fugaku_llm.model.weights import Region
        from fugaku_llm.train.trainer import Trainer

        def note(kind, found, expected, scale):
            error = float((found - expected).abs().max() / scale) if found.numel() else 0.0
            errors.append((kind, np.nan_to_num(error, nan=1.0)))

        def check_logits(layer, inputs):
            x, _, first = inputs[0]
            expected = logits[int(first) :][: len(x), :, layer.rows.start : layer.rows.stop]
            found = x.detach() @ layer.weight.detach()[: expected.shape[2]].T
            note("logits", found, expected, logits.abs().max())

        model, batch, errors = read_architecture(folder), np.load(folder / "batch.npz"), []
        tokens, logits = batch["tokens"], torch.from_numpy(batch["logits"])
        model = model.model_copy(update={"context": logits.shape[1]})
        # With no momentum, Adam's first moment is the gradient.
        options = {"global_batch": len(tokens), "micro_batch": 1, "clip": 0, "betas": (0, 0.9)}
        trainer = Trainer(model, TrainSettings(**options, kernels=kernels), self.parallel)
        trainer.load(HuggingFaceWeights(folder, model))
        for layer in trainer.engine.deepspeed.modules():
            if isinstance(layer, Loss):
                layer.register_forward_pre_hook(check_logits)
        targets = torch.from_numpy(tokens[:, 1:])
        loss = torch.nn.functional.cross_entropy(logits.double().mT, targets)
        note("loss", torch.tensor(trainer.step(tokens.__getitem__).loss), loss, loss)
        gradients, matrices = HuggingFaceWeights(folder / "gradients", model), model.matrices()
        for region, values, _ in trainer.state.tiles("exp_avg"):
            rows, columns, *_ = matrices[region.name]
            whole = gradients.read(Region(region.name, range(rows), range(columns)))
            note("gradients", values, gradients.read(region), whole.abs().max())
        return errors
