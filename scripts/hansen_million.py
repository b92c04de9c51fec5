"""Hansen's study at a million replications: 540 million fits, on every device that JAX sees.

Run it again after an interruption and it resumes. Set JAX_ENABLE_X64=0 for float32.
"""

import sys

from jaxavg.studies.cli import main

main(["hansen", "--reps", "1000000", "--checkpoint", "results/hansen-checkpoint", *sys.argv[1:]])
