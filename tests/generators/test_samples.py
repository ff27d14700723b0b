"""A small draw from each generator. `python -m tests.generators` makes large ones."""

import collections
import itertools

import pytest

from tests.generators import cut_verdicts, cuts
from tests.generators.printing import describe_miss
from tests.generators.programs import CASES, GENERATORS, draw
from tests.generators.verdicts import is_good_enough, judge

COUNT = 12
CUTS = 9
SEED = 0


@pytest.mark.parametrize("generator", GENERATORS)
def test_most_programs_are_repaired_and_no_wrong_edit_is_verified(generator, mapper):
    programs = itertools.islice(draw(generator, SEED, CASES, collections.Counter(), mapper), COUNT)
    judged = list(mapper(judge, programs))
    assert len(judged) == COUNT
    misses = "\n".join(describe_miss(program, verdict) for program, verdict in judged if verdict.is_miss)
    assert is_good_enough(collections.Counter(verdict.grade for _, verdict in judged), 2 / 3), misses


def test_most_cuts_are_located_and_no_wrong_edit_is_verified(mapper):
    programs = itertools.islice(cuts.draw(SEED, CASES, collections.Counter(), mapper), CUTS)
    judged = list(mapper(cut_verdicts.judge, programs))
    assert len(judged) == CUTS
    misses = "\n".join(describe_miss(program, verdict) for program, verdict in judged if verdict.is_miss)
    assert cut_verdicts.is_good_enough([verdict for _, verdict in judged], 2 / 3), misses
