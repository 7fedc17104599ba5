"""Studies whose charts are easily drawn wrong. Their runs take milliseconds."""

import math

from groksweep import Above, Arm, Lowest, Steps, Study, grid


def wavering(run, pace=1.0):
    """Thinning keeps other steps of each seed, and each has its event at another age."""
    for step in run.steps():
        wave = 0.1 * math.sin(step * (1 + run.seed / 7))
        run.log(score=wave + pace * (1 + run.seed / 4) * step / 1_500)


def falling(run, learning_rate=1, weight_decay=1):
    for step in run.steps():
        run.log(cost=abs(learning_rate - step) + weight_decay + run.seed / 10)


WAVERING = Study(
    name="wavering",
    train=wavering,
    arms=[Arm("steady", pace=0.1), Arm("quick")],
    seeds=range(3),
    horizon=Steps(1_525),
    events={"fit": Above("score", 1.0)},
    kappa=False,
)
WIDE = Study(
    name="wide",
    train=falling,
    arms=grid(learning_rate=range(1, 6), weight_decay=range(1, 6)),
    seeds=range(2),
    horizon=Steps(8),
    compare=Lowest("cost"),
)


def contrast(*colours):
    """As WCAG defines it, of two colours such as "#0072B2"."""

    def luminance(colour):
        parts = (part / 255 for part in bytes.fromhex(colour[1:]))
        linear = (p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts)
        return sum(a * b for a, b in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)
