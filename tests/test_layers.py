from groksweep.analysis.coherence import phases
from groksweep.analysis.report import intervention, mediation, results
from groksweep.trainables import events, progress
from groksweep.trainables.regularizers.intervention import WATCHED_EPOCHS


def test_the_report_looks_where_the_training_measures():
    """`analysis` may not import `trainables`, so each has these numbers."""
    assert mediation.LANDMARK == progress.LANDMARK_EPOCH
    assert results.SAME_AGE == progress.SAME_AGE_EPOCH
    assert phases.MEMORIZED == events.MEMORIZED_ACCURACY
    assert intervention.WATCHED_EPOCHS == WATCHED_EPOCHS
