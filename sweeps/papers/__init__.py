"""What belongs to one paper: its estimators, its sections, and its numbers beside ours.

The report knows them only by these names. Listing them loads neither torch nor Matplotlib.
"""

ANALYSES = {
    "intervention": f"{__name__}.kappa.intervention:intervention_sections",
    "paper_comparison": f"{__name__}.kappa.comparison:comparison_sections",
    "paper_mediation": f"{__name__}.kappa.mediation:mediation_sections",
    "paper_lambda": f"{__name__}.kappa.ablations:lambda_sections",
    "paper_layers": f"{__name__}.kappa.ablations:layers_sections",
    "paper_language": f"{__name__}.language.paper:sections_with_the_papers_values",
    "paper_coherence": f"{__name__}.coherence.comparison:phases_sections",
    "paper_activations": f"{__name__}.coherence.comparison:activations_sections",
    "paper_operations": f"{__name__}.coherence.comparison:operations_sections",
    "paper_depth": f"{__name__}.coherence.comparison:depth_sections",
    "paper_overfit": f"{__name__}.coherence.comparison:overfit_sections",
}
"""Each one's function, by its name in `Study.analyses`."""

FOLLOW_UPS = {
    "gcs": f"{__name__}.coherence.gcs.follow_up:GCS",
    "kappa_definitions": f"{__name__}.kappa.definitions:KappaDefinitions",
}
"""Each one's class, by the name with which `--set NAME=true` adds it."""

PLUG_INS = (
    f"{__name__}.language.sections:language_sections",
    f"{__name__}.coherence.section:coherence_sections",
)
"""Every report calls these. Each adds nothing to a study that lacks its kind of data."""
