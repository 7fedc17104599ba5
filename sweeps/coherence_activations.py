"""Figure 3 and Table 3 of the coherence paper: do the phases depend on the activation?"""

from dataclasses import replace

from groksweep.sweeps.coherence import VARIATION
from groksweep.sweeps.commands.cli import main
from groksweep.sweeps.design.study import Arm

STUDY = replace(
    VARIATION,
    name="coherence_activations",
    description="ReLU, GeLU and SiLU: are the three phases the same?",
    arms=tuple(Arm(name, activation=name) for name in ("relu", "gelu", "silu")),
    analyses=("paper_activations",),
)

if __name__ == "__main__":
    main(STUDY)
