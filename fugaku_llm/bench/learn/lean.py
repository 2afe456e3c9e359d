"""The modern recipe in plain PyTorch with `torch.optim.Muon`, written to be fast."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fugaku_llm.bench.step.llama import turned
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.weights import Region, WeightSource
from fugaku_llm.shards.data import Samples
from fugaku_llm.train.learning_rate import LearningRateSchedule


class _Qwen3(nn.Module):
    """Its parameters are Transformers', with dashes for dots."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.weights = model, nn.ParameterDict()
        speeds = model.rope.rope_theta ** -(torch.arange(0, model.head_size, 2) / model.head_size)
        angles = torch.arange(model.context)[:, None, None] * speeds
        self.cos, self.sin = angles.cos(), angles.sin()

    def _weight(self, *path: str) -> Tensor:
        return self.weights["-".join([*path, "weight"])]

    def _norm(self, x: Tensor, *path: str) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], self._weight(*path).to(x.dtype), self.model.norm_eps)

    def _block(self, x: Tensor, block: str) -> Tensor:
        model, attention, mlp = self.model, f"{block}-self_attn", f"{block}-mlp"
        fused = torch.cat([self._weight(attention, f"{letter}_proj") for letter in "qkv"])
        qkv = F.linear(self._norm(x, block, "input_layernorm"), fused)
        heads = model.heads, model.kv_heads, model.kv_heads
        query, key, value = qkv.unflatten(-1, (sum(heads), -1)).split(heads, 2)
        angles = self.cos.to(qkv.dtype), self.sin.to(qkv.dtype)
        query = turned(self._norm(query, attention, "q_norm"), *angles)
        key = turned(self._norm(key, attention, "k_norm"), *angles)
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), self._weight(attention, "o_proj"))
        normed = self._norm(x, block, "post_attention_layernorm")
        gate, up = (F.linear(normed, self._weight(mlp, f"{name}_proj")) for name in ("gate", "up"))
        return x + F.linear(F.silu(gate) * up, self._weight(mlp, "down_proj"))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x = F.embedding(inputs, self._weight("model-embed_tokens"))
        for layer in range(self.model.layers):
            x = self._block(x, f"model-layers-{layer}")
        logits = F.linear(self._norm(x, "model-norm").flatten(0, 1), self._weight("lm_head"))
        return F.cross_entropy(logits, targets.flatten())


class LeanTrainer:
    """As much of `Trainer` as the benchmark uses."""

    def __init__(
        self, model: Any, train: TrainSettings, *, autocast: bool, compiled: bool = True
    ) -> None:
        torch.set_flush_denormal(True)
        self._model, self._train, self._autocast = _Qwen3(model), train, autocast
        self._forward = torch.compile(self._model) if compiled else self._model
        self._schedule, self._done = LearningRateSchedule.of(train, model.context), 0

    def load(self, source: WeightSource) -> None:
        model, train, groups = self._model.model, self._train, dict[str, list[Tensor]]()
        for name, matrix in model.matrices().items():
            values = source.read(Region(name, range(matrix.rows), range(matrix.columns)))
            for piece in model.pieces(name):
                part = (values if piece.rows is None else values[piece.rows]).squeeze(1)
                self._model.weights[piece.name.replace(".", "-")] = weight = nn.Parameter(part)
                groups.setdefault(matrix.group, []).append(weight)
        options: dict[str, Any] = {"weight_decay": train.weight_decay, "momentum": train.momentum}
        muon = torch.optim.Muon(groups.pop("blocks"), **options, adjust_lr_fn="match_rms_adamw")
        others: list[dict[str, Any]] = []
        for group, weights in groups.items():
            factor = train.lr_factors.of(group)
            decay = 0 if group == "vectors" else train.weight_decay / factor
            others.append({"params": weights, "factor": factor, "weight_decay": decay})
        adamw = torch.optim.AdamW(others, betas=train.betas, eps=train.eps, fused=True)
        self._optimizers = muon, adamw

    def _loss(self, samples: Samples, batch: int) -> Tensor:
        size = self._train.global_batch
        tokens = torch.from_numpy(np.stack([samples(batch * size + n) for n in range(size)]))
        with torch.autocast("cpu", torch.bfloat16, enabled=self._autocast):
            forward = self._forward if torch.is_grad_enabled() else self._model
            return forward(tokens[:, :-1].clamp(min=0), tokens[:, 1:].contiguous())

    def step(self, samples: Samples) -> float:
        (loss := self._loss(samples, self._done)).backward()
        self._done += 1
        nn.utils.clip_grad_norm_(self._model.parameters(), self._train.clip, foreach=True)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self._schedule.rate(self._done) * group.get("factor", 1)
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    @torch.no_grad()
    def evaluate(self, samples: Samples, batches: int) -> float:
        return sum(self._loss(samples, batch).item() for batch in range(batches)) / batches
