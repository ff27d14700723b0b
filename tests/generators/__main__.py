"""Generate faulty programs, check each with the magic, and print the misses and the totals.

The exit status is 1 if a wrong edit was called verified, or if too few programs were repaired.
"""

import argparse
import collections
import itertools
import os
import sys
from pathlib import Path

from tests.generators.isolation import workers
from tests.generators.printing import describe_in_full, describe_miss, describe_totals
from tests.generators.programs import CASES, GENERATORS, Recipe, attempt, draw
from tests.generators.verdicts import is_good_enough, judge


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m tests.generators", description=__doc__)
    parser.add_argument("generator", choices=GENERATORS)
    parser.add_argument("--count", type=positive, default=300, help="valid programs to draw (default 300)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=positive, default=1, help="programs to run at a time")
    parser.add_argument("--only", nargs="+", default=list(CASES), metavar="CASE", help="draw from these")
    parser.add_argument("--show", nargs="+", metavar="ID", help="print these programs and their reports")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write missed programs there, as cases")
    parser.add_argument("--need", type=float, default=0.9, help="least share repaired (default 0.9)")
    return parser


def chosen(recipes, mapper, parser):
    for recipe, program in zip(recipes, mapper(attempt, recipes), strict=True):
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

    grades, discarded, start = collections.Counter(), collections.Counter(), sum(os.times()[:4])
    with workers(options.jobs) as mapper:
        drawn = draw(options.generator, options.seed, options.only, discarded, mapper)
        programs = chosen(recipes, mapper, parser) if recipes else itertools.islice(drawn, options.count)
        for program, verdict in mapper(judge, programs):
            grades[verdict.grade] += 1
            if options.show or verdict.is_miss:
                print((describe_in_full if options.show else describe_miss)(program, verdict), flush=True)
            if options.keep and verdict.is_miss:
                program.case.write(options.keep / str(program.recipe))
    if not grades:
        parser.error("these cases give no valid program")
    print(describe_totals(grades, discarded))
    print(f"{(sum(os.times()[:4]) - start) / grades.total():.1f} s of CPU time for each program")
    return 0 if is_good_enough(grades, options.need) else 1


if __name__ == "__main__":
    sys.exit(main())
