"""The rules about packed tokens, on streams whose documents are known."""

import random

import numpy
import pytest
from histories import history
from packing import Mixture, batches_of, documents, packed, recorded

from pytest_dataorder.checks import elastic
from pytest_dataorder.checks.batches import recurrence, resume, samples, token_counts, token_fields, tokens
from pytest_dataorder.checks.partition import coverage
from pytest_dataorder.records.options import Allow

ANY_ORDER = Allow(order=True, values=True)
SEEDS = range(8)
# How a job may hand its rows to the model.
FORMS = {
    "rows": lambda rows: rows,
    "without the last token": lambda rows: rows[:, :-1],
    "inputs and labels": lambda rows: (rows[:, :-1], rows[:, 1:].ravel()),
    "flat": lambda rows: rows.ravel(),
    "in a dict": lambda rows: {"positions": numpy.tile(numpy.arange(32), (2, 1)), "text": rows, "mask": rows >= 0},
}


def resumed(seed, forget, workers=1, size=300, form=FORMS["rows"]):
    """Returns an uninterrupted run, a restart after 12 batches, and what `forget` returned for each worker."""
    sources = [documents(2 * seed, size), documents(2 * seed + 1, size // 3)]
    running = [Mixture([source[at::workers] for source in sources], f"{seed} {at}") for at in range(workers)]
    past = batches_of(running, 12)
    restored = [worker.saved() for worker in running]
    forgotten = [forget(worker) for worker in restored]
    runs = past + batches_of(running, 36), batches_of(restored, 36)
    return *(history(recorded(map(form, run), workers=workers, step_bound=True)) for run in runs), forgotten


def lose_the_buffer(worker):
    lost = len(worker.buffer)
    worker.buffer = []
    return lost


def start_a_source_over(worker):
    again = sum(map(len, worker.sources[0][: worker.positions[0]]))
    worker.positions[0] = 0
    return again


def lose_the_rng(worker):
    worker.rng = random.Random(0)


def tally_of(reference, restart, start=12):
    found = token_counts.repacked(reference, restart)
    return found and token_counts.tally(found, reference.streams, [start], restart.streams)


def judged(reference, restart, allow, start=12):
    return resume.continues(reference, [start], restart, allow, "")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("form", FORMS)
def test_a_lost_packing_buffer_is_counted_and_no_other_order_excuses_it(form, workers):
    for seed in SEEDS:
        reference, restart, lost = resumed(seed, lose_the_buffer, workers, form=FORMS[form])
        assert judged(reference, restart, ANY_ORDER).ok == (not any(lost)), seed
        if any(amount % 32 for amount in lost):
            unseen = 2 * workers * (form == "without the last token")
            assert tally_of(reference, restart).lost == pytest.approx(sum(lost), abs=unseen), seed


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("form", FORMS)
def test_a_source_that_starts_over_is_counted_and_no_other_order_excuses_it(form, workers):
    for seed in SEEDS:
        reference, restart, again = resumed(seed, start_a_source_over, workers, form=FORMS[form])
        assert judged(reference, restart, ANY_ORDER).status == "failed", seed
        assert tally_of(reference, restart).repeated == pytest.approx(sum(again), rel=0.2), seed


@pytest.mark.parametrize("forget", [lose_the_buffer, start_a_source_over])
def test_a_corpus_that_comes_round_hides_neither_bug(forget):
    for seed in SEEDS:
        reference, restart, amounts = resumed(seed, forget, size=18)
        is_exact = not resume.differing_ranks(reference, [12], restart)
        assert judged(reference, restart, ANY_ORDER).ok == is_exact, (seed, amounts)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("form", ["rows", "inputs and labels"])
def test_sources_that_are_only_mixed_differently_need_just_another_order(form, workers):
    for seed in SEEDS:
        reference, restart, _ = resumed(seed, lose_the_rng, workers, form=FORMS[form])
        assert judged(reference, restart, Allow()).symptom == "reshuffled", seed
        assert judged(reference, restart, Allow(order=True)).status == "passed", seed


def test_the_message_counts_tokens_and_allow_counts_rows():
    text = documents(0, 100)
    whole = [token for document in text for token in document]
    reference = history(recorded(packed([whole])[:40], step_bound=True))
    restart = history(recorded(packed([whole[12 * 32 + 17 :]])[:28], step_bound=True))
    failure = judged(reference, restart, Allow())
    assert (failure.symptom, "17 tokens were skipped" in failure.details) == ("skipped", True)
    statuses = [judged(reference, restart, Allow(lost=rows)).status for rows in (1, 2, 55, 56)]
    assert statuses == ["failed", "passed", "passed", "inconclusive"]


def test_a_token_that_two_rows_share_counts_once():
    whole = numpy.concatenate(documents(0, 100))

    def run(start, steps):
        rows = [whole[start + 16 * row :][:17] for row in range(2 * steps)]
        return history(recorded(numpy.reshape(rows, (steps, 2, 17)), step_bound=True))

    assert tally_of(run(0, 40), run(12 * 32 + 70, 28)).lost == 70


@pytest.mark.parametrize(
    ("pieces", "allow", "step_bound"),
    [
        ([(170, None), (0, None)], Allow(lost=1), False),  # a whole further epoch
        ([(170, 330)], Allow(lost=1), True),  # it stops early
        ([(60, 160), (263, 1923)], Allow(order=True, repeated=7), True),  # a repeat beside a loss
        ([(160, 1300), (1400, 2020)], Allow(order=True), True),  # a late loss, in the right order
    ],
)
def test_an_allowance_for_one_thing_hides_no_other(pieces, allow, step_bound):
    whole = numpy.concatenate(documents(0, 200))[: None if step_bound else 1920]
    reference = history(recorded(packed([whole[:1920]]), step_bound=step_bound))
    restart = history(recorded(packed([whole[start:stop] for start, stop in pieces]), step_bound=step_bound))
    assert token_counts.repacked(reference, restart)
    assert judged(reference, restart, allow, start=5).status == "failed"


def test_epochs_may_be_packed_in_another_order_but_not_lose_a_buffer():
    text = documents(0, 60)
    first, second, other = (random.Random(seed).sample(text, len(text)) for seed in range(3))
    reference = history(recorded(packed(first), packed(second)))
    end = len(packed(first))
    assert judged(reference, history(recorded(packed(other))), ANY_ORDER, end).status == "passed"
    twice = packed([*other[:-4], *other[:4]])[:end]
    assert judged(reference, history(recorded(twice)), ANY_ORDER, end).status == "failed"
    rest = [token for document in first for token in document][12 * 32 + 3 :]
    assert judged(reference, history(recorded(packed([rest]), packed(other))), ANY_ORDER).status == "failed"


@pytest.mark.parametrize(("batch_size", "top"), [(8, 10**6), (16, 10)])
def test_sample_ids_and_labels_are_no_tokens(batch_size, top):
    rng = numpy.random.default_rng(0)
    run = recorded(rng.integers(top, size=(20, batch_size)))
    assert tokens.identify([run], [run]) is None


def test_padded_documents_with_one_prompt_stay_samples():
    rows = numpy.array([[*range(100, 130), *text, *[0] * (41 - len(text))] for text in documents(0, 80)])
    reference, restart = (
        history(recorded(part.reshape(-1, 2, 71), step_bound=True)) for part in (rows[:60], rows[30:66])
    )
    assert token_counts.repacked(reference, restart) is None
    assert "6 samples were skipped" in judged(reference, restart, Allow()).message


@pytest.mark.parametrize(("name_of", "are_samples"), [("a document", True), ("a row", False)])
def test_a_number_identifies_rows_only_if_their_text_stays_with_it(name_of, are_samples):
    whole = numpy.concatenate(documents(0, 200))
    stride = 64 if name_of == "a document" else 32

    def run(offset):
        rows = [whole[stride * number + offset :][:32] for number in range(40)]
        pairs = numpy.arange(40).reshape(-1, 2)
        return history(recorded([{"number": pair, "text": numpy.array([rows[at] for at in pair])} for pair in pairs]))

    assert judged(run(0), run(12), Allow(values=True), start=0).ok == are_samples


def test_random_numbers_that_pick_a_source_move_tokens_and_those_that_mask_them_do_not():
    sources = [documents(0, 100), documents(1, 100)]
    one_source = batches_of([Mixture(sources[:1], 0)], 30)
    rng = numpy.random.default_rng(0)
    masked = [numpy.where(rng.random(batch.shape) < 0.15, 5, batch) for batch in one_source]
    fixed = history(recorded(one_source))
    assert samples.have_moved(history(recorded(batches_of([Mixture(sources, 0)], 30))), fixed)
    assert not samples.have_moved(history(recorded(masked)), fixed)


# partition


def shared_out(seed, size, share, rng_of=lambda shard: shard):
    """Compares two ranks of two workers with one rank. `share` gives each of the four its part of a source."""
    sources = [documents(2 * seed, size), documents(2 * seed + 1, size // 4)]
    ranks = []
    for shards in ((0, 1), (2, 3)):
        workers = [
            Mixture([share(source, number, shard) for number, source in enumerate(sources)], f"{seed} {rng_of(shard)}")
            for shard in shards
        ]
        ranks.append(recorded(batches_of(workers, 40), workers=2, step_bound=True))
    single = recorded(batches_of([Mixture(sources, f"{seed} 0")], 160), workers=0, step_bound=True)
    return coverage.compare(history(*ranks), [[0], [1]], single, workers=2).result


@pytest.mark.parametrize("size", [16, 32, 100, 1000])
@pytest.mark.parametrize("is_strided", [True, False])
def test_sources_that_are_split_pass_however_often_they_come_round(size, is_strided):
    def share(source, number, shard):
        return source[shard::4] if is_strided else source[shard * len(source) // 4 : (shard + 1) * len(source) // 4]

    for seed in SEEDS:
        result = shared_out(seed, size, share)
        assert result.status == "passed", seed
        assert size < 1000 or not result.warnings, seed


@pytest.mark.parametrize("size", [16, 32, 1000])
def test_workers_with_the_same_batches_fail_on_any_corpus(size):
    for seed in SEEDS:
        result = shared_out(seed, size, lambda source, number, shard: source[shard // 2 :: 2], lambda shard: shard // 2)
        assert result.symptom == "overlap", seed


@pytest.mark.parametrize("unsplit", [(0,), (1,), (0, 1)])
def test_a_source_that_is_not_split_fails_although_no_two_rows_are_equal(unsplit):
    for seed in SEEDS:
        result = shared_out(seed, 400, lambda source, number, shard: source if number in unsplit else source[shard::4])
        assert result.symptom == "overlap", seed


@pytest.mark.parametrize(("shared", "chance"), [(1, 1), (2, 0.04), (5, 0.2**5), (6, 1e-4)])
def test_two_shared_documents_ask_for_another_seed_and_six_fail(shared, chance):
    text = documents(0, 400)
    second = text[100:200]
    for number in range(shared):
        second[3 * number] = text[3 * number + 1]
    ranks = [recorded(packed(share)[:40], step_bound=True) for share in (text, second)]
    found = coverage.compare(history(*ranks), [[0], [1]], recorded(packed(text)[:160], step_bound=True), workers=0)
    assert (found.chance, found.result.ok) == (pytest.approx(chance), shared < 6)


# Limits


@pytest.mark.parametrize(("vocabulary", "run_length"), [(60_000, 4), (50, 6), (4, 15), (2, 16)])
def test_fewer_distinct_tokens_take_a_longer_run_to_identify_a_place(vocabulary, run_length):
    assert tokens._run_length(numpy.arange(2000) % vocabulary) == run_length


@pytest.mark.parametrize(("padded_rows", "padding"), [(4, 0), (3, None)])
def test_a_token_is_padding_if_a_fifth_of_the_rows_end_in_it(padded_rows, padding):
    rows = numpy.arange(1, 321).reshape(20, 16)
    rows[:padded_rows, -2:] = 0
    assert token_fields.layout_of([recorded(rows.reshape(10, 2, 16))]).padding == padding


@pytest.mark.parametrize(("masked", "are_labels"), [(2, True), (3, False)])
def test_labels_are_shifted_inputs_if_at_most_a_tenth_is_masked(masked, are_labels):
    rows = numpy.arange(1, 441).reshape(10, 2, 22)
    labels = rows[:, :, 1:].copy()
    labels[:, :, :masked] = -100
    layout = token_fields.layout_of([recorded(zip(rows[:, :, :-1], labels, strict=True))])
    assert bool(layout.labels) == are_labels


@pytest.mark.parametrize(("times", "is_text"), [(9, True), (8, False)])
def test_a_flat_field_is_text_if_one_value_is_eight_times_as_common_as_the_mean(times, is_text):
    values = numpy.arange(160)
    values[1 : 2 * times - 2 : 2] = 0
    assert bool(token_fields.layout_of([recorded(values.reshape(10, 16))])) == is_text


@pytest.mark.parametrize(("known_rows", "are_repacked"), [(5, True), (4, False)])
def test_rows_are_repacked_if_a_quarter_of_the_new_ones_has_known_text(known_rows, are_repacked):
    text = numpy.arange(2, 2002)
    other = numpy.concatenate([text[3 : 3 + 16 * known_rows], text[1000:]])
    runs = ([recorded(part[:320].reshape(10, 2, 16))] for part in (text, other))
    assert tokens.identify(*runs).are_repacked == are_repacked


@pytest.mark.parametrize(("length", "expected"), [(256, 1), (257, 2)])
def test_a_long_repeat_counts_as_one_document_for_each_256_tokens(length, expected):
    ids = numpy.arange(length)
    assert recurrence._documents([ids, ids], numpy.ones(length, bool), run_length=4) == expected


@pytest.mark.parametrize(("moved", "have_moved"), [(3, True), (2, False)])
def test_three_rows_in_other_batches_show_that_samples_are_picked(moved, have_moved):
    rows = numpy.arange(40.0).reshape(20, 1, 2)
    other = numpy.concatenate([rows[5 : 5 + moved], -1 - rows[moved:]])
    assert samples.have_moved(history(recorded(other)), history(recorded(rows))) == have_moved


# elastic


@pytest.mark.parametrize(
    ("change", "symptom"),
    [(lambda rest: rest, None), (lambda rest: rest[9:], "skipped"), (lambda rest: rest[:200] + rest, "repeated")],
)
def test_another_layout_may_pack_the_rest_of_an_epoch_differently(change, symptom):
    text = documents(0, 120)
    shares = [[token for document in text[rank::2] for token in document] for rank in range(2)]
    old = history(*(recorded(packed([share])[:45]) for share in shares))
    rest = [token for share in shares for token in share[10 * 32 : 45 * 32]]
    new = history(recorded(packed([change(rest)], width=20)))
    found = token_counts.repacked(old, new)
    stretches = list(token_counts.stretches_of(found, old.streams, [10, 10], new.streams))
    assert elastic.judge_tokens(stretches, Allow(), in_order=False).symptom == symptom
