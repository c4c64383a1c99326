"""The exceptions that the plugin raises when it cannot give a verdict.

A check that fails is not one of them: that is `ResumeFailure`, in `records/report.py`.
"""


class UsageError(ValueError):
    """The test, as it is written or configured, cannot be checked."""


class LaunchError(RuntimeError):
    """A run could not be set up or launched on this machine. This says nothing about the job under test."""


class Skip(Exception):
    """The factory skipped the test from inside a rank."""


class SandboxError(RuntimeError):
    """A rank could not enter its sandbox. This says nothing about the job."""


class LimitError(Exception):
    """The job does something that the plugin cannot follow, so there is no verdict."""
