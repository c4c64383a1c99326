"""No miss and no false alarm on generated scripts. `tox -e generated-scripts` runs them all."""

from dataclasses import replace

import pytest
from generated_scripts import DRAWING, PROGRAM, draw, true_faults

import pytest_dataorder as dataorder

SEEDS, IN_CI = range(66), {0}


@pytest.mark.parametrize("twin", ["sound", "broken"])
@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n in IN_CI else pytest.mark.generated) for n in SEEDS])
def test_script(results, seed, twin):
    script = draw(seed)[twin == "broken"]
    planted = {topic for topic, faults in script.possible_faults.items() if script.fault in faults}
    assert true_faults(script) == planted, script

    command = [PROGRAM, "{dir}", *script.words(seed="{seed}", workers="{workers}")]
    found = results(
        dataorder.Script(command, resume=f"load={{latest:{script.latest}}}" * bool(script.latest)),
        checks=["default", "state", "progress"],
        allow={"values": script.augment not in ("none", "seeded") and script.fault != "labels"},
        **{name: getattr(script, name) for name in ("ranks", "workers", "seed")},
    )
    said = script, {name: result.message for name, result in found.items() if not result.ok}
    failures = {name: it for name, it in found.items() if it.status == "failed" and not it.harmless}
    if script.style in DRAWING and found["state"].symptom == "gradients" and planted != {"state"}:
        del failures["state"]  # true, since no generator is saved
    if found["progress"].symptom == "stale" and found["twice"].status == "inconclusive":
        del found["twice"]  # a script that never gets past one checkpoint has no second restart to judge
    failed = {name if name in ("state", "progress") else "data" for name in failures}
    assert not [result for result in found.values() if result.symptom in ("crash", "hang")], said
    if planted == {"data"}:  # wrong data may take the state with it
        assert "data" in failed, said
    else:
        assert (failed, [it for it in found.values() if it.status == "inconclusive" or it.harmless]) == (planted, []), (
            said
        )


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "symptom"), [("none", None), ("sorted-by-name", "stale")])
def test_a_stale_restart_shows_where_draws_hide_the_samples(results, fault, symptom):
    script = replace(draw(37)[0], ranks=1, size=14, fault=fault)
    command = [PROGRAM, "{dir}", *script.words(seed="{seed}", workers="{workers}")]
    assert results(dataorder.Script(command), checks="progress", allow={"values": True})["progress"].symptom == symptom
