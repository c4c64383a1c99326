"""Whether a run lacked a GPU."""

import re

from ..records.history import History

_ABOUT_GPUS = re.compile(r"cuda|gpu|nvidia|accelerator|device_ids|pin_memory", re.IGNORECASE)


def asked_for_a_gpu(history: History) -> bool:
    return any(stream.facts.on_cpu for stream in history.streams)


def may_need_the_cpu(history: History) -> bool:
    """In place of the GPU that it asks for. A script has that anyway."""
    return crashed_over_a_gpu(history) and not history.is_script and not history.streams[0].facts.has_simulated_gpu


def why_it_may_need_one(history: History) -> str | None:
    """A script can crash for want of one without a word about it."""
    if crashed_over_a_gpu(history) or (history.is_script and _has_stopped(history)):
        return "does not train without a GPU"
    if any(stream.facts.reads_the_gpus_generator for stream in history.streams):
        return "reads the GPU's random generator"
    return None


def is_helped(without: History, with_one: History) -> bool:
    if not _has_stopped(with_one):
        return True
    if with_one.fault is None or without.fault is None:
        return False
    return with_one.fault.kind == "limit" or (
        crashed_over_a_gpu(without) and with_one.fault.headline != without.fault.headline
    )


def _has_stopped(history: History) -> bool:
    return history.fault.kind in ("crash", "unsaveable", "limit") if history.fault else not len(history.streams[0])


def crashed_over_a_gpu(history: History) -> bool:
    fault = history.fault
    if fault is None or fault.kind not in ("crash", "unsaveable"):
        return False
    return bool(_ABOUT_GPUS.search("\n".join([fault.headline, *fault.lines])))
