"""Each of these fails once DeepSpeed no longer needs the workaround, which can then go."""

import inspect
import itertools
import json
import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

PROBE = """
import json, sys, torch, deepspeed
facts = {
    "probes_compilers": "__compatible_ops__" not in vars(deepspeed.ops),
    "compiles_shm": deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"],
    "fp16_follows_onednn": "_is_mkldnn_fp16_supported"
    in __import__("inspect").getsource(deepspeed.get_accelerator().is_fp16_supported),
}
compiled = []
torch.compile = lambda function: compiled.append(function) or function
import deepspeed.runtime.zero.muon.muon_optimizer
print(json.dumps(facts | {"muon_compiles_at_import": bool(compiled)}))
"""


def test_an_untouched_deepspeed_still_needs_each_patch():
    environment = os.environ | {"DS_ACCELERATOR": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", PROBE], env=environment, text=True)
    facts = json.loads(output.splitlines()[-1])
    assert facts == dict.fromkeys(facts, True)


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("deepspeed.runtime.pipe.topology", "print('Using topology:'"),
        ("deepspeed.comm.torch", "all_gather_into_tensor"),
    ],
)
def test_deepspeed_is_still_noisy(module, text):
    import fugaku_llm.train.engine.workarounds  # noqa: F401

    source = inspect.getsource(__import__(module, fromlist=["_"]))
    assert text in source and "all_gather_single" not in source


def test_our_grid_answers_as_deepspeeds_searches_do():
    from fugaku_llm.config.parallel import ParallelSettings
    from fugaku_llm.train.engine.topology import Topology
    from fugaku_llm.train.engine.workarounds import _next_in_pipeline, deepspeed

    # A copy of the module, which no workaround has touched.
    theirs = runpy.run_path(deepspeed.runtime.pipe.topology.__file__)
    for tensor, pipeline, data in itertools.product((1, 2), (1, 3), (1, 4)):
        ours = Topology(ParallelSettings(tensor=tensor, pipeline=pipeline, data=data))
        plain = theirs["PipeModelDataParallelTopology"](pipeline, tensor, data)
        ranks = range(plain.world_size())
        assert list(map(ours.get_coord, ranks)) == list(map(plain.get_coord, ranks))
        for axis, at in itertools.product(plain.axes, range(4)):
            assert ours.get_axis_list(axis, at) == plain.get_axis_list(axis, at)
        grid = SimpleNamespace(_topo=plain, world_size=len(ranks), pipe_parallel_size=pipeline)
        expected = theirs["PipelineParallelGrid"]._build_p2p_groups(grid)
        assert _next_in_pipeline(SimpleNamespace(topology=lambda ours=ours: ours)) == expected
