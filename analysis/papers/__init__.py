"""Sections that set a study's results beside a paper's. The rest of the report knows none of it."""

ANALYSES = {
    "paper_comparison": f"{__name__}.kappa.comparison:comparison_sections",
    "paper_mediation": f"{__name__}.kappa.mediation:mediation_sections",
    "paper_lambda": f"{__name__}.kappa.ablations:lambda_sections",
    "paper_layers": f"{__name__}.kappa.ablations:layers_sections",
    "paper_language": f"{__name__}.kappa.language:sections_with_the_papers_values",
    "paper_coherence": f"{__name__}.coherence.sections:phases_sections",
    "paper_activations": f"{__name__}.coherence.sections:activations_sections",
    "paper_operations": f"{__name__}.coherence.sections:operations_sections",
    "paper_depth": f"{__name__}.coherence.sections:depth_sections",
    "paper_overfit": f"{__name__}.coherence.sections:overfit_sections",
}
"""Each one's function, by its name in `Study.analyses`. Listing them loads no Matplotlib."""
