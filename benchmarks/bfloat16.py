"""Does bfloat16 shift the grok epoch or κ? This is an ordinary study.

    groksweep run benchmarks/bfloat16.py

On a CPU, all 40 runs grokked; they are in docs/results/bfloat16.csv. The median grok epoch was 42.5
[34, 58] in float32 and 41 [31, 60] in bfloat16. The median κ at epoch 100 was 209 [190, 273] and
239 [177, 245]. No shift shows, but 20 seeds cannot rule out a moderate one.
"""

from groksweep import Arm, Study

STUDY = Study(
    name="bfloat16",
    description="The comparison's baseline, with its products in float32 and in bfloat16.",
    arms=[Arm(precision, precision=precision) for precision in ("float32", "bfloat16")],
    seeds=range(20),
)
