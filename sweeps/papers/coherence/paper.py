"""What the coherence paper reports, to set beside our results. No rule uses these numbers."""

SETUP = {"p": 113, "train_fraction": 0.3, "width": 128, "mlp_width": 512, "weight_decay": 1.0}
STEPS = 20_000
SIZES = (200, 15, 8)
ACTIVATION = "gelu"
"""Of Tables 1 and 2, by the captions of Figures 7 and 8, which show their deeper models."""

MEMORIZED, TRANSITION = 600, 10_400
GROKKED_BY_DEPTH = {1: 10_400, 2: 12_000, 3: 11_000}
TURNING_POINTS = (72.4, 59.0, 71.2, 61.5, 73.4)

TABLE_1 = {
    (1, 1): (74.9, 74.9, 74.8),
    (2, 1): (87.0, 85.9, 87.0),
    (2, 2): (66.8, 64.4, 68.8),
    (3, 1): (68.8, 68.7, 68.7),
    (3, 2): (71.4, 64.3, 71.4),
    (3, 3): (61.0, 58.6, 62.5),
}
"""The final GCS of the overall, attention and MLP flows, by depth and layer."""
TABLE_2 = {
    (1, 1): (4.6, 17.9, 7.2),
    (2, 1): (0.2, 13.0, 0.2),
    (2, 2): (10.0, 12.9, 14.5),
    (3, 1): (1.3, 1.0, 1.2),
    (3, 2): (0.8, 7.4, 0.8),
    (3, 3): (9.7, 6.2, 14.5),
}
"""Their ranges over training."""
TABLE_3 = {"relu": (5.0, 0.9), "gelu": (5.1, 0.9), "silu": (7.6, 1.7)}
"""The mean and the standard deviation of σ₁/σ₈. No point is isotropic."""
