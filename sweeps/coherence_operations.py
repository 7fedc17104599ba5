"""Figure 4 of the coherence paper: do the phases depend on the operation?"""

from dataclasses import replace

from sweeps.cli import main
from sweeps.coherence import VARIATION
from sweeps.study import Arm

STUDY = replace(
    VARIATION,
    name="coherence_operations",
    description="Addition, subtraction, multiplication and division: are the phases the same?",
    arms=tuple(Arm(name, operation=name) for name in ("add", "subtract", "multiply", "divide")),
    analyses=("paper_operations",),
)

if __name__ == "__main__":
    main(STUDY)
