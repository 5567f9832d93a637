"""Scoring Parquet shards on a Dask cluster, and reducing ledgers that no one machine can hold."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detbench.pipeline.job import Executor
    from detbench.pipeline.options import Options


def executor(options: Options) -> Executor | None:
    """The function that scores shards on the options' scheduler, if they name one."""
    if options.scheduler is None:
        return None
    from detbench.cluster.reduction import score_on

    return partial(score_on, options.scheduler, options.keep_ledger)
