"""Which of a history's measures the report draws, and what it calls them."""

from groksweep.analysis.report.results import StudyResults

_WORDS = {"kappa": "κ", "weight_norm": "weight norm"}
_USUAL = ("val_accuracy", "val_loss", "weight_norm")


def in_words(measure: str) -> str:
    for prefix, split in (("val_", "validation "), ("train_", "training ")):
        if measure.startswith(prefix):
            return split + measure.removeprefix(prefix)
    return _WORDS.get(measure, measure)


def shown_measures(results: StudyResults) -> list[str]:
    """The events' first. One on the training set is left out if it is drawn with its twin."""
    of_events = [event.measure for own in results.events.values() for event in own.awaited]
    wanted = (*of_events, *_USUAL, "train_accuracy", "train_loss")
    logged = [one for one in wanted if one != "kappa" and results.has_logged(one)]
    leaders = {twin: one for one in logged for twin in twins(results, one)[1:]}
    return list(dict.fromkeys(leaders.get(one, one) for one in logged))


def twins(results: StudyResults, measure: str) -> list[str]:
    """The measure, and the same on the training set if it is one on the validation set."""
    twin = "train_" + measure.removeprefix("val_")
    return [measure, twin] if measure.startswith("val_") and results.has_logged(twin) else [measure]
