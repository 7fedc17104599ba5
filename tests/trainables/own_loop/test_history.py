from hypothesis import given
from hypothesis import strategies as st

from groksweep import Above, Below
from groksweep.trainables.own_loop.history import History
from groksweep.trainables.record.events import Events
from groksweep.trainables.record.progress import Progress, Stop

EVENTS = Events((Above("val_accuracy", 0.5, held=2), Below("loss", 0.2)), Above("seen", 0.5))
NAMES = st.sampled_from(["val_accuracy", "loss", "seen", "kappa"])


@given(st.lists(st.dictionaries(NAMES, st.sampled_from([0.1, 0.3, 0.9]), min_size=1), min_size=15))
def test_folding_late_gives_what_folding_each_row_does(logged):
    history, stop = History(eager := Progress.of("step", EVENTS)), Stop(14, min_epochs=11)
    for step, values in enumerate(logged, start=1):
        history.move_to(step, row := {"step": step, **values})
        eager = eager.after(row)
        assert (history.rest_by(step, stop) is not None) == stop.reached(eager)
        if stop.reached(eager):
            break
    assert history.progress == eager
