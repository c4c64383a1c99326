"""Every use of Hypothesis's private names."""

from typing import Any

from hypothesis import HealthCheck, settings


def give_own_database_entry(test: Any, key: str) -> None:
    """As Hypothesis's own plugin does for parametrized tests."""
    test._hypothesis_internal_add_digest = key.encode()


def relax(test: Any) -> None:
    """Starting processes takes longer than any deadline, and check_resume keeps no state between examples."""
    test = getattr(test, "__func__", test)
    before = test._hypothesis_internal_use_settings
    relaxed = {HealthCheck.function_scoped_fixture, HealthCheck.too_slow, HealthCheck.filter_too_much}
    test._hypothesis_internal_use_settings = settings(
        before, deadline=None, suppress_health_check=list(relaxed.union(before.suppress_health_check))
    )
