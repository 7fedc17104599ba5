"""Where does grokking happen? Train fraction × weight decay."""

from groksweep import Section, Settings, Steps, Study, grid, phase_diagram


def phase(history):
    if history["val_accuracy"].max() >= 0.99:
        return "grokked" if history["val_accuracy"].iloc[-1] >= 0.9 else "forgot"
    return "memorized" if history["train_accuracy"].max() >= 0.99 else "never fitted"


def phases(results):
    section = Section("Phases")
    section.figure(phase_diagram(results, phase), "Each cell is divided as its runs are.")
    return section


STUDY = Study(
    name="phase_diagram",
    base=Settings(lr=0.003).changed({"p": 53, "width": 64, "mlp_width": 256}),
    arms=grid(train_fraction=[0.3, 0.45, 0.6, 0.75], weight_decay=[0.1, 0.3, 1, 3]),
    control="train_fraction=0.6 weight_decay=1",
    seeds=range(3),
    horizon=Steps(1_200),  # epochs differ in length here, so every run gets the same steps
    analyses=(phases,),
)
