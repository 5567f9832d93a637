"""One run of the av2 package with the region of interest, for benchmark_driving.py.

python benchmark_av2.py SPLIT RESULTS
"""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    import pandas as pd
    from av2.evaluation.detection.eval import evaluate
    from av2.evaluation.detection.utils import DetectionCfg

    split = Path(sys.argv[1])
    logs = sorted(split.glob("*/annotations.feather"))
    gt = pd.concat([pd.read_feather(path).assign(log_id=path.parent.name) for path in logs])
    cores = len(os.sched_getaffinity(0))
    table = evaluate(pd.read_feather(sys.argv[2]), gt, DetectionCfg(dataset_dir=split), cores)[2]
    scores = table.rename({"AVERAGE_METRICS": "all"}).stack()
    print("\n" + json.dumps({"/".join(key): value for key, value in scores.items()}))
