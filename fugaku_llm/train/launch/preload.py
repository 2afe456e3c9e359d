"""Imported by the process that local ranks fork from, so that they share one slow import."""

import gc
import importlib
import signal

from fugaku_llm.train.launch.exchange import STOP_SIGNALS

# A signal to the whole process group must not end this process: it reports the ranks' exits.
for _number in STOP_SIGNALS:
    signal.signal(_number, signal.SIG_IGN)

# Any optimizer imports the first of these when it is built.
for _name in ("torch._dynamo", "fugaku_llm.train.launch.rank", "fugaku_llm.train.loop"):
    importlib.import_module(_name)

gc.freeze()
