"""The Llama family against Transformers."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.huggingface import HuggingFaceWeights, their_config, write_weights
from fugaku_llm.model.huggingface_files import read_architecture
from fugaku_llm.train.launch.supervisor import launch
from tests.model.llamas import CONTEXT, MODELS, VOCABULARY, random_model
from tests.model.parity import Parity

BATCH = 4
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=(BATCH, CONTEXT + 1))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each model in several files, with Transformers' logits and gradients beside it."""
    folder, tokens = tmp_path_factory.mktemp("llamas"), torch.from_numpy(TOKENS)
    for name, (family, options) in MODELS.items():
        model = random_model(family, options)
        model.save_pretrained(folder / name, max_shard_size="200KB")
        logits = model(tokens[:, :-1]).logits
        F.cross_entropy(logits.mT, tokens[:, 1:]).backward()
        (folder / name / "gradients").mkdir()
        gradients = {key: parameter.grad for key, parameter in model.named_parameters()}
        save_file(gradients, folder / name / "gradients/model.safetensors")
        np.savez(folder / name / "batch.npz", tokens=TOKENS, logits=logits.detach())
    return folder


@pytest.mark.parametrize(
    "layout",
    [
        {"data": 1},
        {"tensor": 2, "pipeline": 2, "data": 2},
        pytest.param({"tensor": 6, "data": 1, "recompute": True}, marks=pytest.mark.full),
        pytest.param({"tensor": 3, "data": 2, "zero": 2}, marks=pytest.mark.full),
        pytest.param({"tensor": 2, "zero": 3, "recompute": True}, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_logits_loss_and_gradients_equal_transformers(saved, layout):
    parallel = ParallelSettings(**layout)
    errors = launch(Parity([saved / name for name in MODELS], parallel), TrainSettings(), parallel)
    assert len(errors) == 2 * len(MODELS)
    for case, found in errors.items():
        assert found.keys() == {"logits", "loss", "gradients"} and max(found.values()) < 1e-4, case


@pytest.mark.parametrize("name", MODELS)
def test_an_export_loads_in_transformers_as_the_same_model(saved, name, tmp_path):
    from transformers import AutoModelForCausalLM

    architecture = read_architecture(saved / name)
    write_weights(HuggingFaceWeights(saved / name, architecture), architecture, tmp_path, 100_000)
    config = their_config(architecture, 0.0, eos_id=2)
    older = {key: value for key, value in config.items() if key != "rope_parameters"}
    expected = torch.from_numpy(np.load(saved / name / "batch.npz")["logits"])
    for form in (config, older):
        (tmp_path / "config.json").write_text(json.dumps(form))
        assert read_architecture(tmp_path) == architecture
        model, loading = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
        assert not any(loading.values()) and model.num_parameters() == architecture.parameters
        found = model(torch.from_numpy(TOKENS[:, :-1])).logits
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
