"""A loader with its own words for saving and resuming fits through Resumable."""

import json
import random

import pytest_dataorder as dataorder


class Deck:
    def __init__(self, seed, rank, world_size):
        self.seed, self.rank, self.world_size = seed, rank, world_size
        self.round = self.dealt = 0

    def __iter__(self):
        cards = random.Random(f"{self.seed} {self.round}").sample(range(52), 52)[self.rank :: self.world_size]
        while self.dealt < len(cards):
            self.dealt += 2
            yield cards[self.dealt - 2 : self.dealt]
        self.dealt = 0

    def shuffle_for(self, round):
        self.round = round

    def tell(self):
        return self.dealt

    def seek(self, dealt):
        self.dealt = dealt


@dataorder.resume_matrix(ids=lambda hand: hand)
def test_with_a_state(job):
    deck = Deck(job.seed, job.rank, job.world_size)
    return dataorder.Resumable(deck, save=deck.tell, load=deck.seek, set_epoch=deck.shuffle_for)


@dataorder.resume_matrix(ids=lambda hand: hand)
def test_with_a_folder(job):
    deck = Deck(job.seed, job.rank, job.world_size)
    return dataorder.Resumable(
        deck,
        save=lambda folder: (folder / f"{job.rank}.json").write_text(json.dumps(deck.tell())),
        load=lambda folder: deck.seek(json.loads((folder / f"{job.rank}.json").read_text())),
        set_epoch=deck.shuffle_for,
    )
