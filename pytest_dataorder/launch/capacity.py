"""How much may run at once."""

import os

import psutil

from ..records.plan import Plan

_PER_CORE = 3  # a short run spends much of its time waiting for its peers


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _sharers() -> int:
    return int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))


def slots(memory_per_rank: int) -> int:
    """Processes that this pytest may keep busy: its share of the cores, if half the free memory holds them."""
    by_memory = psutil.virtual_memory().available // 2 // max(1, memory_per_rank)
    return max(1, min(_PER_CORE * cores(), int(by_memory)) // _sharers())


def cost(plan: Plan, ranks: int) -> int:
    return ranks * max(1, plan.workers)


def slowdown(plan: Plan) -> float:
    """How much longer an epoch may take because the ranks have to share cores."""
    return max(1, (plan.ranks if plan.collectives else _PER_CORE) * _sharers() / cores())
