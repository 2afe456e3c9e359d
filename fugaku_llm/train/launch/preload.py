"""Imported by the process that local ranks fork from, so that they share one slow import."""

import gc
import importlib
import signal

from fugaku_llm.train.launch.exchange import SLOW_IMPORTS, STOP_SIGNALS

# A signal to the whole process group must not end this process: it reports the ranks' exits.
for _number in STOP_SIGNALS:
    signal.signal(_number, signal.SIG_IGN)

for _name in (*SLOW_IMPORTS, "fugaku_llm.train.launch.rank"):
    importlib.import_module(_name)

gc.freeze()
