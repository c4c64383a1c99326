"""Which backward passes make a batch, which tensors are its data, and which ranks take one share."""

import pytest

from pytest_dataorder.checks.batches import sharing
from pytest_dataorder.engine import examples, passes
from pytest_dataorder.engine.parsing import parse_options
from pytest_dataorder.records.history import Batch, Facts, Field, History, Stream
from pytest_dataorder.records.training import Lineage, Partners, ScriptFacts, StepRecord, Write

PAIR = frozenset([0, 1])


def stream(batches, moments=None, **facts):
    """A batch is {field: digest}."""
    moments = moments or [StepRecord({}, step, None) for step in range(len(batches))]
    digests = [hash(tuple(batch.items())) for batch in batches]
    described = [Batch(None, {name: Field(it, "", ()) for name, it in batch.items()}) for batch in batches]
    return Stream([0] * len(batches), digests, digests, described, (), Facts(script=ScriptFacts(moments, **facts)))


def run(*streams):
    return History(streams, is_script=True)


def data_of(batches, *lineages):
    moments = [StepRecord({}, step, None, lineage=lineage) for step, lineage in enumerate(lineages)]
    return [
        list(batch.fields)
        for batch in examples.with_only_data_fields(run(stream(batches, moments)), None).streams[0].batches
    ]


def test_an_operand_is_data_if_it_varies_and_every_batch_has_it():
    batches = [{"x": n, "target@a:1": n, "weight@a:1": 7, **({"mul@a:2": n} if n else {})} for n in range(3)]
    assert data_of(batches) == [["x", "target@a:1"]] * 3


def test_a_draw_counts_against_an_operand_only_after_the_first_step():
    batches, drawn = [{"x": n, "sub@a:1": n} for n in range(2)], Lineage(drawn=frozenset(["sub@a:1"]))
    assert data_of(batches, drawn, Lineage())[0] == ["x", "sub@a:1"]
    assert data_of(batches, Lineage(), drawn)[0] == ["x"]


def test_state_that_is_data_to_the_first_step_takes_its_line_out():
    assert data_of([{"x": 0, "sub@a:1": 9, "sub@a:1_2": 0}, {"x": 1, "sub@a:1": 1}]) == [["x"]] * 2


@pytest.mark.parametrize(
    ("sources", "kept"), [([], ["x", "add@a:1"]), (["add@a:1"], ["x", "add@a:1"]), (["mul@a:2"], ["x", "h", "add@a:1"])]
)
def test_a_computed_input_is_state_if_its_sources_are_compared(sources, kept):
    batches = [{"x": n, "h": n, "add@a:1": n} for n in range(2)]
    assert data_of(batches, Lineage(), Lineage({"h": frozenset(sources)}))[0] == kept


def test_a_restart_goes_by_its_reference():
    lineages = [StepRecord({}, 0, None), StepRecord({}, 1, None, lineage=Lineage({"h": frozenset()}))]
    reference = examples.with_only_data_fields(
        run(stream([{"x": n, "h": n, "y@a:1": n} for n in range(2)], lineages)), None
    )
    right, wrong = (
        examples.with_only_data_fields(run(stream([{"x": 1, "h": 9, "y@a:1": y}])), reference) for y in (1, 2)
    )
    assert right.streams[0].digests[0] == reference.streams[0].digests[1] != wrong.streams[0].digests[0]
    assert wrong.streams[0].keys[0] == reference.streams[0].keys[1]


def stepping(*kinds, **facts):
    """Three steps, each with passes of these kinds."""
    moments = [StepRecord({}, step, None, freshness=kind) for step in range(3) for kind in kinds]
    return run(stream([{"x": at} for at in range(len(moments))], moments, **facts))


@pytest.mark.parametrize(
    ("kinds", "joining"),
    [
        (["fetched"], []),
        (["fetched", "fetched"], []),
        (["fetched", "no data", "fetched before"], ["fetched before", "no data"]),
        (["no data", "fetched", "own"], ["fetched", "own"]),
        (["own", "had before"], ["had before"]),
        (["no data", "no data"], []),
        (["no data", "own", "own"], []),
    ],
)
def test_a_batch_has_one_pass_with_new_data(kinds, joining):
    assert sorted(kind.strip() for kind in passes.joining(stepping(*kinds))) == joining


@pytest.mark.parametrize(("position", "joins"), [(2, True), (3, False)])
def test_passes_with_a_checkpoint_between_them_stay_apart(position, joins):
    history = stepping("own", "had before", writes=[Write(position, "output/a", 1, binary=True)], saves_in_step=True)
    assert bool(passes.joining(history)) == joins


@pytest.mark.parametrize(
    ("lines", "steps", "idle"),
    [("TETT", (0, 1, 1, 2), ["E"]), ("TTTT", (0, 1, 1, 2), []), ("ETTT", (0, 0, 1, 2), [])],
    ids=["evaluation", "skipped update", "warm-up"],
)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_place_is_idle_if_its_gradients_are_never_applied(lines, steps, idle, ranks):
    moments = [
        StepRecord({}, now, None, now == old, line=it) for it, now, old in zip(lines, steps, (-1, *steps), strict=False)
    ]
    assert [place.strip() for place in passes.idle(run(*[stream([{"x": 0}] * 4, moments)] * ranks))] == idle


@pytest.mark.parametrize(
    ("partners", "has_the_same", "groups"),
    [
        (Partners(), True, [[0], [1]]),
        (Partners(stages={PAIR}), False, [[0, 1]]),
        (Partners(sharing={PAIR}, sharded={PAIR}), True, [[0, 1]]),
        (Partners(sharing={PAIR}, sharded={PAIR}), False, [[0], [1]]),
        (Partners(sharded={PAIR}), True, [[0], [1]]),
        (Partners(sharing={PAIR}, averaging={PAIR}), True, [[0], [1]]),
    ],
    ids=["alone", "pipeline", "tensor", "experts", "fsdp", "ddp"],
)
def test_ranks_of_one_model(partners, has_the_same, groups):
    history = run(*(stream([{"x": 0 if has_the_same else rank}], partners=partners) for rank in PAIR))
    assert sharing.replica_groups(history, parse_options({})) == groups
    assert sharing.replica_groups(history, parse_options({"replicas": 1})) == [[0], [1]]
