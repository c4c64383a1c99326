"""Loaders that are inexact by design, on real ranks."""

import random

from loaders import NO_BOUNDARY, Loader, own_ids


class DropsItsBuffer(Loader):
    def state_dict(self):
        return {"epoch": self.epoch, "step": self.step and self.step + 1}


def test_lost_samples_are_granted_for_each_resume_over_all_ranks(faults):
    options = {"ranks": 2, "ids": own_ids, "arguments": {"size": 64}}
    assert faults(DropsItsBuffer, allow={"lost": 8}, **options) == {}
    assert faults(DropsItsBuffer, allow={"lost": 7}, checks="mid-epoch-0", **options) == {"mid-epoch-0": "skipped"}


def test_values_may_differ_and_the_order_still_may_not(faults):
    def augmented(kind):
        return lambda job: kind(job, collate=lambda ids: {"id": ids, "x": random.random()})

    options = {"ids": own_ids, "allow": {"values": True}}
    assert faults(augmented(Loader), **options) == {}
    assert faults(augmented(DropsItsBuffer), checks="mid-epoch-0", **options) == {"mid-epoch-0": "skipped"}


def test_the_order_may_differ_and_no_sample_may_be_lost(faults):
    def jumbled(kind):
        return lambda job: kind(job, collate=lambda ids: random.sample(ids, len(ids)))

    options = {"ids": own_ids, "allow": {"order": True}}
    assert faults(jumbled(Loader), **options) == {}
    assert list(faults(jumbled(DropsItsBuffer), checks="mid-epoch-0", **options)) == ["mid-epoch-0"]


def test_a_loss_under_a_step_count(faults):
    options = {"ids": own_ids, "steps": 20, "arguments": {"size": 400}}
    assert faults(DropsItsBuffer, allow={"lost": 4}, **options) == NO_BOUNDARY
    assert faults(DropsItsBuffer, allow={"repeated": 4}, checks="mid-epoch-0", **options) == {"mid-epoch-0": "skipped"}
