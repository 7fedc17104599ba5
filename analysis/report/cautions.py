"""What a reader must know before trusting a report: what is unfinished, left out or reduced."""

from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.seeds import seed_cautions
from groksweep.analysis.results import Results
from groksweep.analysis.runs import name_runs
from groksweep.analysis.words import count
from groksweep.trainables.record.progress import SAME_AGE_EPOCH


def cautions(results: Results) -> list[str]:
    if results.is_search:
        found = [*_reduced_search(results), *_changed_settings(results)]
        if results.provisional:
            found.insert(0, "Provisional: the search has runs that are unfinished.")
        return found
    parts = (
        _unfinished,
        _crashed,
        _copies,
        seed_cautions,
        _reduced,
        _reduced_search,
        _changed_settings,
        _compared_at,
    )
    return [
        *results.corrections,
        *results.never_logged,
        *(caution for part in parts for caution in part(results)),
    ]


def verification_sections(results: Results) -> list[Section]:
    """On the runs that were trained again."""
    if not (found := results.verifications):
        return []
    runs = results.runs.set_index("run_id")
    rows = [(*runs.loc[one.run_id, ["arm", "seed"]], one.day, one.finding) for one in found]
    table = Table("Runs that were trained again", ("arm", "seed", "when", "finding"), rows)
    section, trained = Section("Verification", [table]), count(len(found), "run")
    if others := sum(not one.is_same for one in found):
        section.cautions.append(
            f"`groksweep verify` did not confirm {others:,} of the {trained} that it checked. "
            "The section Verification says why."
        )
    else:
        section.findings.append(
            f"`groksweep verify` trained {trained} again, with the same result."
        )
    return [section]


def _unfinished(results: Results) -> list[str]:
    if not results.provisional:
        return []
    if results.cut_short:
        return [
            f"The arms are not compared on this event: {count(results.cut_short, 'run')} stopped "
            "at the study's own event before this one had come, which is not fair censoring. Add "
            "it to the study's `events`, and `groksweep run` trains them on."
        ]
    pending = results.runs[results.runs["outcome"] == "pending"]
    started = int((pending["epochs_trained"] > 0).sum())
    treatment = (
        f"Those with a checkpoint ({started}) count as far as they have come"
        if results.awaited and not results.record.question
        else "They are in the curves, and not in the tables"
    )
    tests = "Only the decided arms have tests." if results.has_verdicts else "No tests are shown."
    return [
        f"Provisional: {len(pending)} of {count(len(results.runs), 'run')} are unfinished. "
        f"{treatment}. {tests}"
    ]


def _crashed(results: Results) -> list[str]:
    if (crashed := results.runs[results.runs["outcome"] == "crashed"]).empty:
        return []
    return [
        f"Left out of everything, because they crashed: {count(len(crashed), 'run')} "
        f"({name_runs(crashed)}). If slow runs crash more often, that flatters their arms."
    ]


def _copies(results: Results) -> list[str]:
    if not results.record.any_arm.is_loop:
        return []
    runs = results.runs[results.runs["diverged_at"].isna()].dropna(subset="weights_sha256")
    if (copies := runs[runs.duplicated(["arm", "weights_sha256"], keep=False)]).empty:
        return []
    return [
        f"Some seeds of one arm ended with the very same weights ({name_runs(copies)}). If the "
        "code ignores its seed, they are one run. Verdicts count such seeds once, but other "
        "intervals are too sure."
    ]


def _reduced(results: Results) -> list[str]:
    runs, full = results.runs, results.record.design
    seeds = results.standing.looks[-1] if results.standing else runs["seed"].nunique()
    return _reductions(
        "The quick preset reduces the study to" if full["quick"] else "Reduced to",
        (len(results.arms), full["arms"], "arms"),
        (seeds, full["seeds"], "seeds"),
        (runs["horizon"].min(), full["horizon"], f"{results.unit}s per run"),
    )


def _reduced_search(results: Results) -> list[str]:
    if (search := results.search) is None or (full := results.record.design.get("search")) is None:
        return []
    trials = max(search.trials, *(len(search.of(arm)) for arm in search.spaces))
    horizon = min(full["horizon"], results.record.design["horizon"])
    is_quick = results.record.design["quick"]
    return _reductions(
        "The quick preset reduces the search to" if is_quick else "The search is reduced to",
        (len(search.spaces), full["arms"], "arms"),
        (trials, full["trials"], "candidates per arm"),
        (len(search.seeds), full["seeds"], "seeds"),
        (search.horizon, horizon, f"{results.unit}s per run"),
    )


def _reductions(opening: str, *sizes: tuple[int, int, str]) -> list[str]:
    reductions = [f"{have:,} of {full:,} {what}" for have, full, what in sizes if have < full]
    return [f"{opening} {', '.join(reductions)}."] if reductions else []


def _changed_settings(results: Results) -> list[str]:
    changes = ", ".join(f"{key}={value}" for key, value in results.record.design["changes"].items())
    return [f"Settings that differ from the study's file: {changes}."] if changes else []


def _compared_at(results: Results) -> list[str]:
    if not results.record.kind.can_grok or (results.record.question and not results.has_kappa):
        return []
    if not results.has_equal_epochs and not results.has_kappa:
        return ["The arms' epochs differ in length, so times are compared in steps."]
    if not results.has_equal_epochs:
        return [
            "The arms' epochs differ in length, so times and κ are compared in steps. κ is "
            "measured by epoch, so there is no common landmark, and no mediation."
        ]
    if results.age < SAME_AGE_EPOCH and not results.provisional:
        age = f"{results.unit} {SAME_AGE_EPOCH}"
        return [f"Not every run reached {age}, so κ is compared at {results.age}."]
    return []
