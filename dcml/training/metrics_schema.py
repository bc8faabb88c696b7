"""The columns of metrics.parquet. A sweep's driver reads them without importing torch."""

import pyarrow as pa

_COUNT_COLUMNS = ("epoch", "steps", "subject", "classes")
_FLOAT_COLUMNS = (
    *("train_loss", "train_accuracy", "val_accuracy", "val_ci95", "train_seconds"),
    *("estimated_noise", "kept_share", "kept_noise"),
    *("lambda_quantile", "lambda_threshold", "lambda_relaxed"),
    *("mu_quantile", "mu_threshold", "sigma_quantile", "sigma_threshold", "classes_relaxed"),
)
METRICS_SCHEMA = pa.schema(
    dict.fromkeys(_COUNT_COLUMNS, pa.int64()) | dict.fromkeys(_FLOAT_COLUMNS, pa.float64())
)
