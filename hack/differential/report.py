"""Judges the results, and holds the known differences against their table in the docs."""

import re

from sandbox import ROOT

from .rounds import Result
from .run import KUEUE, Mismatch
from .view import GONE

PAGE = "docs/kueue.md"


def faults(result: Result) -> list[str]:
    lines = []
    for side, run in result.runs.items():
        blame = "scenario wrong" if side == KUEUE else "Tollgate differs"
        for mismatch in run.mismatches:
            lines += _side_by_side(blame, side, mismatch)
        if side in result.errors:
            last = f'after "{run.checkpoints[-1]}"' if run.checkpoints else "at the start"
            lines.append(f"{blame} {last}: {result.errors[side]}")
    reached = {tuple(run.checkpoints) for run in result.runs.values()}
    if not lines and (len(reached) > 1 or () in reached):
        lines.append("scenario wrong: both sides must pass the same checkpoints, and at least one")
    return lines


def _side_by_side(blame: str, side: str, it: Mismatch) -> list[str]:
    if it.difference and it.seen == it.of_kueue:
        return [f'`{it.difference}` no longer differs at "{it.checkpoint}"']
    columns = {"expected": it.of_kueue, "Kueue": it.seen}
    if side != KUEUE:
        declared = {f"`{it.difference}`": it.expected} if it.difference else {}
        columns = {"Kueue": it.of_kueue, **declared, "Tollgate": it.seen}
    keys = [key for key, value in it.seen.items() if value != it.expected.get(key)]
    rows = [["", *columns], *([k, *(view.get(k, GONE) for view in columns.values())] for k in keys)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [f'{blame} at "{it.checkpoint}"', *(f"  {line}" for line in table)]


def outcome(result: Result) -> str:
    found = faults(result)
    known = "".join(f" `{it}`" for it in sorted(shown([result])))
    headline = f"{'FAILED' if found else 'ok':7} {result.name} ({result.seconds:.0f} s){known}"
    return "\n          ".join([headline, *found])


def shown(results: list[Result]) -> set[str]:
    return {it for result in results for run in result.runs.values() for it in run.differences}


def table_faults(results: list[Result], is_whole_suite: bool) -> list[str]:
    page, seen = ROOT / PAGE, shown(results)
    text = page.read_text().partition("## Differences")[2]
    rows = set(re.findall(r"^\| `([a-z0-9-]+)` \|", text, re.MULTILINE))
    lines = [f"`{it}` has no row in {PAGE}" for it in sorted(seen - rows)]
    if is_whole_suite:
        lines += [f"no scenario showed `{it}` of {PAGE}" for it in sorted(rows - seen)]
    return lines
