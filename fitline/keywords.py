"""Each route's options as typed keywords. scripts/generate writes this file."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, TypedDict

Values: TypeAlias = Iterable[str | float] | str | float


class ReadKeywords(TypedDict, total=False):
    columns: Values | None
    """Names for the columns of `X`, `X_sparse` or an npy array."""
    encoding: str | None
    """The text encoding of a CSV, TSV or NDJSON body, if it is not UTF-8."""
    separator: str | None
    """The CSV field separator, worked out when left out. A space means runs of spaces and tabs."""
    header: bool | None
    """Whether a CSV or xlsx table starts with a row of names. Worked out when left out."""
    last_row: int | None
    """The last data row of a CSV or xlsx table, if totals or another table follow it."""
    row_names: bool | None
    """Each CSV row starts with a name that has no heading, as R's write.table writes."""
    decimal: Literal[".", ","] | None
    """The decimal mark of numbers written as text. Worked out when left out."""
    thousands: Literal[",", ".", " ", "'"] | None
    """The thousands separator of numbers written as text. Worked out where the cells show it."""
    date_format: str | None
    """How dates are written, in strptime notation such as `%d/%m/%Y`."""
    sheet: str | None
    """The name of the xlsx sheet to read."""
    missing_values: Values | None
    """More values that mean a gap. A number or a date matches by value."""
    not_missing: Values | None
    """Words such as `NA` that are category values, not gaps."""
    ignore_suffixes: Values | None
    """Units or flags to drop from the end of numbers, such as `kg` in `12 kg`."""


class LabelledKeywords(ReadKeywords, total=False):
    target: str | None
    """The column to predict."""
    weight_column: str | None
    """The column that holds each row's weight."""
    weights_last: bool | None
    """The table's last column is `weights`, for this request only. It then is not the target."""
    missing: Literal["drop", "error", "impute"] | None
    """What to do with a row that has a gap. By default it is dropped; `impute` fills the gap."""


class DesignKeywords(LabelledKeywords, total=False):
    formula: str | None
    """The target and the terms, such as `log(price) ~ log(size) + rooms * town`."""
    timezone: str | None
    """The zone of a formula's calendar terms, such as `Europe/Paris`."""
    features: Values | None
    """The columns to predict from. By default, all the other usable ones."""
    exclude: Values | None
    """Columns to leave out."""
    categorical: Values | None
    """Columns to treat as categories, such as number codes. Text is a category already."""
    numeric: Values | None
    """Columns to treat as numbers although they look like codes or ids, as 0830 does."""
    degree: int | None
    """Adds the powers of each numeric feature, up to this one."""
    interactions: Values | None
    """Pairs of features to multiply, such as `bmi:smoker`."""
    log_target: bool | None
    """Fit the logarithm of the target."""
    fit_intercept: bool | None
    """Fit an intercept. Without one, the line passes through zero."""
    ridge: float | None
    """Shrink the coefficients: adds ridge x the sum of their squares to the squared errors."""
    learning_rate: float | None
    """A fixed step for gradient descent. Without one, descent picks its own steps."""
    max_iterations: int | None
    """The most steps that descent may take."""
    tolerance: float | None
    """With `learning_rate`: stop at this fraction of the first gradient. 0 runs every step."""


class FitKeywords(DesignKeywords, total=False):
    name: str | None
    """Fitting a name again adds a version. Generated when left out."""
    solver: Literal["auto", "closed_form", "gradient_descent", "gradient_descent_loop"] | None
    """`auto` takes the closed form for small data, and gradient descent for large."""
    history: bool | None
    """Adds `history`: the error at each step of the solver."""
    test_size: float | None
    """Rows to hold out for `metrics.test`: a count, or a fraction below 1."""
    split: Literal["random", "last", "forward"] | None
    """`last` holds out the last rows. `forward` also predicts each fold from earlier rows only."""
    time_column: str | None
    """The column that orders the rows, for `split`, `half_life` and `hac_lags`."""
    refit: bool | None
    """Score the held-out rows, and then store the model fitted on all the rows."""
    seed: int | None
    """Fixes the random choice of held-out rows and folds."""
    tune_ridge: bool | None
    """Pick `ridge` by leave-one-out cross-validation."""
    lasso: float | None
    """Shrink some coefficients to 0: adds lasso x the sum of their sizes to the squared errors."""
    tune_lasso: bool | None
    """Pick `lasso` by cross-validation, with 5 folds unless `cv` is given."""
    standardize: bool | None
    """Make a penalty independent of units and of reference values. On with a lasso if left out."""
    non_negative: bool | None
    """Keep every coefficient at 0 or above."""
    bounds: Values | None
    """Limits on coefficients, such as `TV>=0` and `Radio<=0.5`."""
    group_by: Values | None
    """Key columns, such as `store`. The model holds a fit for each of their values."""
    shrink: bool | None
    """Pull each group's fit towards the others: the fewer its rows, the further."""
    absorb: Values | None
    """Columns whose values each get their own intercept (fixed effects), kept out of `terms`."""
    cluster: Values | None
    """Columns such as `user`, where rows with one value are related. Gives clustered errors."""
    hac_lags: int | None
    """For a time series: Newey-West standard errors, with this many lags."""
    loss: Literal["squared", "huber", "logistic", "poisson"] | None
    """`huber` resists outliers, `logistic` fits a yes/no target, and `poisson` fits counts."""
    positive: str | float | None
    """With `loss=logistic`: the value of the target whose probability is predicted."""
    exposure_column: str | None
    """With `loss=poisson`: the column that holds each row's exposure, such as days observed."""
    cv: int | None
    """Cross-validate with this many folds, for `metrics.cv`."""
    robust_errors: bool | None
    """Standard errors that allow for unequal noise. Left out, only `loss=poisson` has them."""
    keep_sample: bool | None
    """Keep up to 1,000 training rows with the model, for its report's plots."""
    half_life: float | None
    """A row's weight halves each time this many later rows come, in appends too."""
    keep_versions: int | None
    """Keep only this many of the newest versions, and any that have an alias."""
    source: str | None
    """A path or glob of CSV or Parquet files under FITLINE_DATA_ROOTS, in place of rows."""
    device: Literal["auto", "cpu", "gpu"] | None
    """Where the heavy arithmetic runs. `auto` is the CPU."""


class AppendKeywords(LabelledKeywords, total=False):
    from_version: int | None
    """Build on this version, not the newest, to undo a bad batch."""
    keep_versions: int | None
    """From now on, keep only this many of the newest versions, and any that have an alias."""


class CompareKeywords(DesignKeywords, total=False):
    pass


class PredictKeywords(ReadKeywords, total=False):
    unseen_levels: Literal["error", "average"] | None
    """For a category value that training did not have. `average` gives it the average effect."""
    invalid_rows: Literal["error", "return_null"] | None
    """What to do with a row that has a gap, or a category value that training did not have."""
    keep: Values | None
    """Input columns to return too, such as an id."""
    interval: Literal["confidence", "prediction"] | None
    """Adds `lower` and `upper`: `confidence` for the mean of such rows, `prediction` for one."""
    level: float | None
    """The confidence level of the interval."""
    explain: bool | None
    """Adds `baseline`, the average row's prediction, and each feature's `contributions`."""
    check_range: bool | None
    """Adds `extrapolated`: whether a row has a value beyond those seen in training."""


class EvaluateKeywords(LabelledKeywords, total=False):
    unseen_levels: Literal["error", "average"] | None
    """For a category value that training did not have. `average` gives it the average effect."""


class EvaluateModelsKeywords(LabelledKeywords, total=False):
    unseen_levels: Literal["error", "average"] | None
    """With `error`, a row with a category value that some model has not seen is left out."""


class SummaryKeywords(TypedDict, total=False):
    level: float | None
    """The confidence level of the intervals."""
    covariance: bool | None
    """Adds the covariance matrix of the estimates."""
    group: Values | None
    """One group of a model with `group_by`: a value for each key column."""


class HypothesisKeywords(TypedDict, total=False):
    level: float | None
    """The confidence level of the intervals."""
    group: Values | None
    """One group of a model with `group_by`: a value for each key column."""
