"""A real open model, in its published bf16 file."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import UserError
from fugaku_llm.model.huggingface_files import download
from fugaku_llm.train.launch.supervisor import launch
from tests.model.parity import Parity
from tests.shards.tiny import prose

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm2")
    try:
        download("HuggingFaceTB/SmolLM2-135M", folder)
    except UserError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(folder).encode("".join(prose("en")))
    tokens = torch.tensor(ids[: 2 * 65]).view(2, 65)
    logits = model(tokens[:, :-1]).logits
    # In fp32, PyTorch's strided softmax over 49,152 logits puts some gradients 2% off.
    torch.nn.functional.cross_entropy(logits.double().mT, tokens[:, 1:]).backward()
    Path(folder, "gradients").mkdir()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    save_file(gradients, folder / "gradients/model.safetensors")
    np.savez(folder / "batch.npz", tokens=tokens, logits=logits.detach())
    return folder


@pytest.mark.parametrize("layout", [{}, {"tensor": 3, "pipeline": 2}], ids=str)
def test_its_logits_loss_and_gradients_are_transformers(smollm2, layout):
    parallel = ParallelSettings(data=1, **layout)
    errors = launch(Parity([smollm2], parallel), TrainSettings(), parallel)
    print(errors)
    assert all(len(found) == 3 and max(found.values()) < 1e-4 for found in errors.values())
