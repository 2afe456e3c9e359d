"""Imported by the process that local ranks fork from, so that they share one slow import."""

import gc
import signal

from fugaku_llm.train.launch.supervisor import STOP_SIGNALS

# A signal to the whole process group must not end this process: it reports the ranks' exits.
for _number in STOP_SIGNALS:
    signal.signal(_number, signal.SIG_IGN)

import fugaku_llm.train.launch.rank  # noqa: E402
import fugaku_llm.train.loop  # noqa: E402, F401

gc.freeze()
