"""Tells the launcher how many processes may run at once, given the cores and the free memory."""

import os

import psutil

from ..records.plan import Plan

_PER_CORE = 3  # a short run spends much of its time waiting for its peers


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _xdist_workers() -> int:
    return int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))


def slots(memory_per_rank: int) -> int:
    """Returns how many processes this pytest may run: its share of the cores, limited by half the free memory."""
    by_memory = psutil.virtual_memory().available // 2 // max(1, memory_per_rank)
    return max(1, min(_PER_CORE * cores(), int(by_memory)) // _xdist_workers())


def cost(plan: Plan, ranks: int) -> int:
    """Returns how many slots this many ranks of a plan take."""
    return ranks * max(1, plan.workers)


def slowdown(plan: Plan) -> float:
    """Returns the factor by which an epoch may take longer because the ranks have to share cores."""
    processes = plan.ranks if plan.collectives else _PER_CORE
    return max(1, processes * _xdist_workers() / cores())
