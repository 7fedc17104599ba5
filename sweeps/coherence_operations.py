"""Figure 4 of the coherence paper: do the phases depend on the operation?"""

from dataclasses import replace

from groksweep.sweeps.coherence import VARIATION
from groksweep.sweeps.commands.cli import main
from groksweep.sweeps.design.study import Arm

# With half of the pairs or fewer, subtraction does not grok within the quick horizon.
EASIER = {"train_fraction": 0.6, "weight_decay": 1.5}

STUDY = replace(
    VARIATION,
    name="coherence_operations",
    description="Addition, subtraction, multiplication and division: are the phases the same?",
    arms=tuple(Arm(name, operation=name) for name in ("add", "subtract", "multiply", "divide")),
    analyses=("paper_operations",),
    quick=replace(VARIATION.quick, changes={**VARIATION.quick.changes, **EASIER}),
)

if __name__ == "__main__":
    main(STUDY)
