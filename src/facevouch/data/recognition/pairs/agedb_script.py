"""Print an AgeDB protocol as JSON rows of (name, name, is_mated, fold).

`splits` has one record per fold: 2 x N records whose first field is a name, then N labels, +1 or -1.
"""

import json
import sys

from scipy.io import loadmat

if __name__ == "__main__":
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))  # a corrupt size field can be huge
    rows = []
    for fold, split in enumerate(loadmat(sys.argv[1], variable_names=["splits"])["splits"].flat):
        faces, labels, *_ = split.flat[0]
        for (first, second), label in zip(faces.T, labels.flat, strict=True):
            is_mated = {1: True, -1: False}[label]
            rows.append((first.flat[0][0].item(), second.flat[0][0].item(), is_mated, fold))
    print(json.dumps(rows))
