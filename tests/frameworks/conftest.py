"""These tests need PyTorch and the trackers; `make test-frameworks` installs and runs them."""

import os

# Nothing may leave the machine.
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}
