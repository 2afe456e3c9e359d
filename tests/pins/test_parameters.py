"""Names are checkpoint keys and seed the weights. Exports are what users hand on."""

import hashlib
import json
from pathlib import Path

import gguf
import pytest
import torch
from safetensors.numpy import load_file

from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.model.gguf import write_gguf
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.huggingface import their_config, write_weights
from fugaku_llm.model.layers import Blueprint, share_of, whole_model
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.model.weights import RandomWeights, Region
from fugaku_llm.tokenizer.huggingface import write_huggingface
from fugaku_llm.train.engine.optimizer import rule_groups
from tests.instruct.support import tokenizer

MODEL = GPT2(layers=2, hidden=24, heads=2, context=16, vocab_size=500)


def checksum(array):
    return [*array.shape, hashlib.sha256(array.tobytes()).hexdigest()[:16]]


class Numbered:
    """Every value says where it belongs, so that any reordering shows."""

    def read(self, region):
        rows, columns = torch.tensor(region.rows), torch.tensor(region.columns)
        number = list(MODEL.matrices()).index(region.name)
        return (number * 2**17 + rows[:, None] * 128 + columns).float()


def test_every_parameter(pinned):
    model = whole_model(Blueprint(MODEL, Kernels(), TensorGroup(rank=1, size=2)))
    weights, found = RandomWeights(MODEL, seed=3, std=0.02), {}
    for group in rule_groups(model, TrainSettings()):
        for parameter in group["params"]:
            share = share_of(parameter).region
            matrix = MODEL.matrices()[share.name]
            whole = weights.read(Region(share.name, range(matrix.rows), range(matrix.columns)))
            found[share.name] = {
                "share": [list(parameter.shape), share.rows.start, share.columns.start],
                "split": matrix.split,
                "decay": group["rule"].decay,
                "initial": checksum(whole.numpy()),
            }
    pinned("parameters", found)


def test_the_loss_under_dropout():
    """Each site's number seeds its masks."""
    model = whole_model(Blueprint(MODEL, Kernels(), dropout=0.3, seed=3))
    weights = RandomWeights(MODEL, seed=3, std=0.5)
    for parameter in model.parameters():
        for region, values in share_of(parameter).tiles(0, parameter.detach().view(-1)):
            values.copy_(weights.read(region))
    tokens = torch.arange(34).view(2, 17) * 13
    loss = model((tokens[:, :-1], tokens[:, 1:], torch.tensor([5])))
    assert loss.item() == pytest.approx(9.150955, rel=1e-5)


def test_exported_tensors(pinned, workdir):
    write_weights(Numbered(), MODEL, workdir)
    config = their_config(MODEL, 0.1, eos_id=2)
    Path("config.json").write_text(json.dumps(config))
    tensors = sorted(load_file("model.safetensors").items())
    pinned("export", {"config": config} | {name: checksum(values) for name, values in tensors})

    write_huggingface(tokenizer(), workdir, [])
    write_gguf(workdir, workdir / "model.gguf")
    file = gguf.GGUFReader("model.gguf")
    fields = {k: v.contents() for k, v in file.fields.items() if not k.startswith("tokenizer.")}
    pinned("gguf", fields | {tensor.name: checksum(tensor.data) for tensor in file.tensors})
