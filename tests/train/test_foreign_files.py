"""Files from someone else run no code, and lead to no write outside the store."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.pretrained import load_model
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.huggingface import HuggingFaceWeights, their_config
from fugaku_llm.store.contents import looks_whole
from fugaku_llm.train.checkpoints.index import DamagedCheckpoint, Index, StoredFile

SHAPE = GPT2(layers=1, hidden=8, heads=1, context=4, vocab_size=8)


class Trap:
    """Unpickling it leaves a file."""

    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.fixture
def folder(workdir):
    pickle.loads(pickle.dumps(Trap()))
    Path("sprung").unlink()
    (workdir / "theirs").mkdir()
    yield workdir / "theirs"
    assert not Path("sprung").exists()


def test_pickled_weights_run_no_code(folder):
    torch.save({"wte.weight": Trap()}, folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps(their_config(SHAPE, 0.0, 0)))
    with pytest.raises(UserError, match=r"pytorch_model\.bin"):
        HuggingFaceWeights(folder, SHAPE)
    with pytest.raises((UserError, pickle.UnpicklingError)):
        load_model(folder)


@pytest.mark.full
def test_a_models_own_code_is_neither_run_nor_offered(folder, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "y")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder / "cache"))
    (folder / "trap.py").write_text("open('sprung', 'w').close()")
    config = {"model_type": "trap", "auto_map": {"AutoConfig": "trap.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises((UserError, ValueError)):
        load_model(folder)


def test_a_pickled_array_counts_as_damaged(folder):
    np.save(folder / "counts.npy", np.array([Trap()], object))
    assert not looks_whole(folder / "counts.npy")


@pytest.mark.parametrize("name", ["../secret", "/secret"])
def test_a_checkpoint_cannot_name_a_file_outside_itself(folder, name):
    counts = {"step": 1, "skipped": 0, "skipped_in_a_row": 0, "optimizer": {}}
    Index(run="", layout="", files={name: StoredFile(sha256="")}, **counts).write(folder)
    with pytest.raises(DamagedCheckpoint):
        Index.read(folder)
