"""What was run and how it was analyzed: a paragraph for a paper, and every setting."""

from collections.abc import Mapping
from typing import Any

from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.measures import in_words
from groksweep.analysis.report.results import StudyResults
from groksweep.analysis.report.search import search_methods
from groksweep.analysis.report.setup_words import setup_sentences, task_in_words
from groksweep.analysis.words import count

_STATISTICS = {
    "survival": "Runs that had not grokked by the horizon are censored, and diverged runs count "
    "as not grokked. Time to grok is summarized by Kaplan–Meier medians and by the restricted "
    "mean time (RMST) to the shortest horizon, and grok rates have exact intervals.",
    "time_contrasts": "Each arm is compared with the control by the difference in RMST, paired "
    "by seed, with within-seed permutation tests and Holm's correction.",
    "until_decided": "Seeds were added in batches until an arm was sooner, later or equivalent "
    "(a ratio within 0.8 to 1.25). The tests are group-sequential, with an error of 5% over all "
    "arms and looks that is spent with the square of the seeds, and the ratios have repeated "
    "confidence intervals.",
    "kappa_contrasts": "κ is compared at the same age, as the ratio paired by seed, with "
    "permutation tests and Holm's correction.",
    "intervention_effects": "Each edit of κ is compared in the same way with its control, a random "
    "change of the same Frobenius size that keeps the Frobenius norm.",
    "mediation": "Mediation at the landmark epoch is estimated by a two-part g-formula "
    "with arm and seed effects.",
}


def methods_paragraph(results: StudyResults, numbers: Mapping[str, Any]) -> str:
    """`numbers` are the report's results, as JSON: only the methods behind them are stated."""
    shared, runs = _shared(results), results.runs
    horizons = " to ".join(dict.fromkeys(f"{n:,}" for n in results.horizons.agg(["min", "max"])))
    varied = dict.fromkeys(k for own in results.settings.values() for k in own if k not in shared)
    seeds = _seeds(results)
    sentences = [
        search_methods(results.search) if results.search else "",
        f"We trained {count(len(runs), 'run')}: {count(len(results.arms), 'arm')} on "
        f"{seeds}, for at most {horizons} "
        f"{'step' if results.language else results.time_unit}s.",
        *setup_sentences(shared, varied, is_loop=results.is_loop),
        "A seed sets the random generators at the start, in every arm alike."
        if results.is_loop
        else "A seed fixes the data split, the initial weights and the batch order in every arm.",
        f"The arms differ in {', '.join(varied)}." if varied else "",
        *_forks(results),
        f"The control is {results.control}."
        if len(results.arms) > 1 and not results.is_search
        else "",
        _grokking(results) if results.language is None else "",
        "κ is the geometric mean, over a model's matrices, of the ratio of the largest to the "
        "smallest singular value, computed in float64." * results.has_kappa,
    ]
    changes = numbers.get("language", {}).get("changes", {}).values()
    if any(change["test"] for own in changes for change in own.values()):
        sentences.append("Arms are compared by Welch's tests, with Holm's correction.")
    if not results.one_seed and not results.is_search:
        sentences += [text for name, text in _STATISTICS.items() if numbers.get(name)]
        sentences.append("Intervals are 95%.")
    return " ".join(
        [*filter(None, sentences), f"We used {_versions(results, 'groksweep', 'torch')}."]
    )


def what_was_run(results: StudyResults) -> str:
    """For the first screen."""
    task = "" if results.is_loop else task_in_words(_shared(results))
    unit = "step" if results.language else results.time_unit
    seeds = _seeds(results)
    if results.is_search:
        arms = f"{count(len(results.arms), 'candidate')} of a search"
    elif len(results.arms) > 1:
        arms = f"{len(results.arms):,} arms (variants of the set-up), each"
    else:
        arms = "One set-up,"
    sentence = (
        f"{arms} trained{f' on {task}' * bool(task)} with {seeds}, for at most "
        f"{count(int(results.horizons.max()), unit)}."
    )
    return sentence if results.language else f"{sentence} {_grokking(results)}".strip()


def settings_section(results: StudyResults) -> Section:
    shared = _shared(results)
    rows = [
        (arm, _written({key: value for key, value in settings.items() if key not in shared}))
        for arm, settings in results.settings.items()
    ]
    section = Section("Settings", [Paragraph(f"In every arm: {_written(shared)}.")])
    if len(rows) > 1:
        section.blocks.append(Table("What differs between arms", ("arm", "settings"), rows))
    section.blocks.append(Paragraph(f"First run with {_versions(results)}."))
    return section


def provenance_section(results: StudyResults) -> Section:
    rows = [
        (
            one["at"].replace("T", " "),
            one["command"],
            (one["git_commit"] or "none") + ", with changes" * bool(one["git_dirty"]),
            one["copy"] or "none",
        )
        for one in results.invocations
    ]
    header = ("when", "command", "git commit", "the study's file")
    return Section("Provenance", [Table("Each time that it was run", header, rows)] * bool(rows))


def _seeds(results: StudyResults) -> str:
    fewest, most = results.runs.groupby("arm")["seed"].nunique().agg(["min", "max"])
    return f"{fewest} to " * bool(fewest < most) + count(most, "seed")


def _forks(results: StudyResults) -> list[str]:
    unit = "step" if results.language else results.epoch_name
    forks = [
        f"{arm} from {parent} at {unit} {age:,}" for arm, (parent, age) in results.forks.items()
    ]
    compared = " Each is compared with its parent, on the seeds that had not grokked by then."
    return [
        f"Some arms fork from another, with its weights and optimizer state: {', '.join(forks)}."
        + compared * (results.language is None)
    ] * bool(forks)


def _versions(results: StudyResults, *only: str) -> str:
    versions = results.versions.items()
    return ", ".join(f"{name} {number}" for name, number in versions if name in only or not only)


def _grokking(results: StudyResults) -> str:
    events = {own.awaited[0] for own in results.events.values() if own.awaited}
    if len(events) != 1:
        return "A run groks at the first evaluation that reaches its grok_accuracy." * bool(events)
    event = events.pop()
    is_share = event.measure.endswith("accuracy") and 0 < event.value <= 1
    level = f"{100 * event.value:g}%" if is_share else f"{event.value:g}"
    return (
        f"A run groks when its {in_words(event.measure)} first "
        f"{'reaches' if event.is_above else 'falls to'} {level}"
        + f", and stays there for {event.held} evaluations" * (event.held > 1)
        + "."
    )


def _shared(results: StudyResults) -> dict[str, Any]:
    first, *others = results.settings.values()
    return {k: v for k, v in first.items() if all(k in s and s[k] == v for s in others)}


def _written(settings: dict[str, Any]) -> str:
    def text(value: object) -> str:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return "+".join(value)
        return str(value)

    return ", ".join(f"{key}={text(value)}" for key, value in settings.items())
