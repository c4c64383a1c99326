"""No miss and no false alarm on generated loops, under the default checks."""

from functools import partial

import pytest
from generated_loops import draw, shows_without_the_plugin, train

IN_CI = {0}


@pytest.mark.parametrize("twin", ["sound", "broken"])
@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=pytest.mark.slow if n not in IN_CI else ()) for n in range(500)]
)
def test_loop(results, seed, twin):
    loop = draw(seed)[twin == "broken"]
    assert shows_without_the_plugin(loop) == (twin == "broken"), loop
    found = results(partial(train, loop=loop), **loop.options)
    if twin == "broken":
        assert any(result.status == "failed" and result.symptom != "crash" for result in found.values()), loop
    else:
        not_run = {"partition": "skipped"} if loop.ranks == 1 and not loop.with_ids else {}
        messages = [result.message for result in found.values() if not result.ok]
        assert {name: result.status for name, result in found.items() if result.status != "passed"} == not_run, (
            loop,
            messages,
        )
