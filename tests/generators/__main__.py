"""Generate faulty programs, check each with the magic, and print the misses and the totals.

The exit status is 1 if a wrong edit was called verified, or if too few programs were repaired
(for `cuts`: located).
"""

import argparse
import collections
import functools
import itertools
import os
import sys
from pathlib import Path

from tests.generators import cut_verdicts, cuts
from tests.generators.isolation import workers
from tests.generators.printing import describe_cut_totals, describe_in_full, describe_miss, describe_totals
from tests.generators.programs import CASES, GENERATORS, Recipe, attempt, draw
from tests.generators.verdicts import is_good_enough, judge


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m tests.generators", description=__doc__)
    parser.add_argument("generator", choices=(*GENERATORS, "cuts"))
    parser.add_argument("--count", type=positive, default=300, help="valid programs to draw (default 300)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=positive, default=1, help="programs to run at a time")
    parser.add_argument("--only", nargs="+", default=list(CASES), metavar="CASE", help="draw from these")
    parser.add_argument("--show", nargs="+", metavar="ID", help="print these programs and their reports")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write missed programs there, as cases")
    parser.add_argument("--need", type=float, default=0.9, help="least share to pass (default 0.9)")
    return parser


def chosen(recipes, attempts, parser):
    for recipe, program in zip(recipes, attempts, strict=True):
        if isinstance(program, str):
            parser.error(f"{recipe} is discarded: {program}")
        yield program


def main(arguments=None):
    parser = make_parser()
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.only if name not in CASES]:
        parser.error(f"no such case: {', '.join(unknown)}")
    try:
        recipes = [Recipe.parse(text) for text in options.show or []]
    except ValueError as error:
        parser.error(str(error))

    judged, discarded, start = [], collections.Counter(), sum(os.times()[:4])
    is_cuts = options.generator == "cuts"
    with workers(options.jobs) as mapper:
        if recipes:
            programs = chosen(recipes, mapper(cuts.attempt if is_cuts else attempt, recipes), parser)
        else:
            drawing = cuts.draw if is_cuts else functools.partial(draw, options.generator)
            programs = itertools.islice(drawing(options.seed, options.only, discarded, mapper), options.count)
        for program, verdict in mapper(cut_verdicts.judge if is_cuts else judge, programs):
            judged.append((program, verdict))
            if options.show or verdict.is_miss:
                print((describe_in_full if options.show else describe_miss)(program, verdict), flush=True)
            if options.keep and verdict.is_miss:
                program.case.write(options.keep / str(program.recipe))
    if not judged:
        parser.error("these cases give no valid program")
    verdicts = [verdict for _, verdict in judged]
    if is_cuts:
        print(describe_cut_totals(judged, discarded))
        passed = cut_verdicts.is_good_enough(verdicts, options.need)
    else:
        grades = collections.Counter(verdict.grade for verdict in verdicts)
        print(describe_totals(grades, discarded))
        passed = is_good_enough(grades, options.need)
    if not recipes and any(verdict.is_miss for verdict in verdicts):
        print(f"To see a miss in full: {parser.prog} {options.generator} --show ID")
    print(f"{(sum(os.times()[:4]) - start) / len(judged):.1f} s of CPU time for each program")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
