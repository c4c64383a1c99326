"""What the plugin raises when it cannot give a verdict."""


class UsageError(ValueError):
    """The test, as it is written or configured, cannot be checked."""


class LaunchError(RuntimeError):
    """The machine let a run down. This says nothing about the loader."""


class Skip(Exception):
    """The factory skipped the test from inside a rank."""


class SandboxError(RuntimeError):
    """A rank could not enter its sandbox. This says nothing about the job."""
