"""Names that must be stored exactly and kept distinct."""

import numpy as np

NAMES = [
    "user-17",
    "USER-17",
    "user-17 ",
    "caf\u00e9",
    "cafe\u0301",
    "a\0b",
    "a",
    "../a/b\\c",
    "\U0001f642",
    "\udce9",
    "=cmd()",
    "\x1b[2J\n",
    "'; DROP TABLE people; --",
    "%",
    "007",
    "".join(map(chr, np.random.default_rng(0).integers(0x4E00, 0x9FFF, 20_000))),
]
