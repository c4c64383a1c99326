"""Whether a run ended for want of a GPU."""

import re

from ..model.history import History

_ABOUT_GPUS = re.compile(r"cuda|gpu|nvidia|accelerator|device_ids|pin_memory", re.IGNORECASE)


def asked_for_a_gpu(history: History) -> bool:
    return any(stream.facts.on_cpu for stream in history.streams)


def may_need_a_gpu(history: History) -> bool:
    fault = history.fault
    if fault is None or fault.kind not in ("crash", "unsaveable") or history.is_script:  # a script has the CPU anyway
        return False
    return bool(_ABOUT_GPUS.search("\n".join([fault.headline, *fault.lines])))
