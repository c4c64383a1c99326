"""The `__main__` of every process that we start (`environment.entry_command`).

The first argument is its role: "probe" tries out the sandbox, "fork server" is a fork server, and "rank" and "torchrun"
are ranks. The imports come late on purpose: `prepare` has to run before any library is imported, and `enter_namespace`
before one starts a thread.
"""

import sys
from pathlib import Path

if __name__ == "__mp_main__":  # a loader worker that was not forked has to find the test module too
    from ..subject.packed import receive

    receive()
elif __name__ == "__main__":
    from ..sandbox.python_patches import prepare

    prepare()
    role, *arguments = sys.argv[1:]
    del sys.argv[1:]
    if role == "probe":
        from ..sandbox.confinement import try_the_overlay

        try_the_overlay(Path(arguments[0]))
        sys.exit()
    if role == "fork server":
        from .fork_server import serve

        path, rank = serve(int(arguments[0]))  # returns only in a forked rank
    else:
        path, rank = Path(arguments[0]), int(arguments[1])

    from ..sandbox.confinement import enter_namespace

    enter_namespace(path)
    if role == "torchrun":
        from .torchrun import obey_stop

        obey_stop(path, rank)

    from ..rank.main import main

    main(path, rank)
