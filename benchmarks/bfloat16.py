"""Does bfloat16 shift the grok epoch or κ? This is an ordinary study.

groksweep run benchmarks/bfloat16.py
"""

from groksweep import Arm, Study

STUDY = Study(
    name="bfloat16",
    description="The comparison's baseline, with its products in float32 and in bfloat16.",
    arms=[Arm(precision, precision=precision) for precision in ("float32", "bfloat16")],
    seeds=range(20),
)
