"""The options of each route. They go in the JSON body or the query string."""

from functools import cache
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictFloat

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
_ALIAS = r"[A-Za-z][A-Za-z0-9._-]{0,127}"
NAME_PATTERN = f"^{_NAME}$"
ALIAS_PATTERN = f"^{_ALIAS}$"
REFERENCE_PATTERN = f"^{_NAME}(@([0-9]{{1,9}}|{_ALIAS}))?$"

MAX_ITERATIONS = 10_000_000

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Reference = Annotated[str, Field(pattern=REFERENCE_PATTERN)]
Version = Annotated[int, Field(ge=1, le=999_999_999)]


def _spelled(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    @cache
    def list_options(cls) -> set[str]:
        """The names of the options that take a list."""
        return {
            name for name, field in cls.model_fields.items() if "list[" in str(field.annotation)
        }


class ReadOptions(Options):
    columns: list[str] | None = None
    """Names for the columns of `X`, `X_sparse` or an npy array."""
    encoding: str | None = None
    """The text encoding of a CSV, TSV or NDJSON body, if it is not UTF-8."""
    separator: str | None = Field(None, pattern=r"^[\t -!#-~]$")
    """The CSV field separator, worked out when left out. A space means runs of spaces and tabs."""
    header: bool | None = None
    """Whether a CSV or xlsx table starts with a row of names. Worked out when left out."""
    last_row: int | None = Field(None, ge=1, le=10**15)
    """The last data row of a CSV or xlsx table, if totals or another table follow it."""
    row_names: bool = False
    """Each CSV row starts with a name that has no heading, as R's write.table writes."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers written as text. Worked out when left out."""
    thousands: Literal[",", ".", " ", "'"] | None = None
    """The thousands separator of numbers written as text. Worked out where the cells show it."""
    date_format: str | None = Field(None, max_length=100)
    """How dates are written, in strptime notation such as `%d/%m/%Y`."""
    sheet: str | None = None
    """The name of the xlsx sheet to read."""
    missing_values: list[str] | None = Field(None, max_length=1000)
    """More values that mean a gap. A number or a date matches by value."""
    not_missing: list[str] | None = Field(None, max_length=1000)
    """Words such as `NA` that are category values, not gaps."""
    ignore_suffixes: list[str] | None = Field(None, max_length=100)
    """Units or flags to drop from the end of numbers, such as `kg` in `12 kg`."""


class LabelledOptions(ReadOptions):
    target: str | None = None
    """The column to predict."""
    weight_column: str | None = None
    """The column that holds each row's weight."""
    weights_last: bool = False
    """The table's last column is `weights`, for this request only. It then is not the target."""
    missing: Literal["drop", "error", "impute"] | None = None
    """What to do with a row that has a gap. By default it is dropped; `impute` fills the gap."""


class DesignOptions(LabelledOptions):
    formula: str | None = Field(None, max_length=20_000)
    """The target and the terms, such as `log(price) ~ log(size) + rooms * town`."""
    timezone: str = Field("UTC", max_length=100)
    """The zone of a formula's calendar terms, such as `Europe/Paris`."""
    features: list[str] | None = None
    """The columns to predict from. By default, all the other usable ones."""
    exclude: list[str] | None = None
    """Columns to leave out."""
    categorical: list[str] | None = None
    """Columns to treat as categories, such as number codes. Text is a category already."""
    numeric: list[str] | None = None
    """Columns to treat as numbers although they look like codes or ids, as 0830 does."""
    degree: int = Field(1, ge=1, le=20)
    """Adds the powers of each numeric feature, up to this one."""
    interactions: list[str] | None = Field(None, max_length=10_000)
    """Pairs of features to multiply, such as `bmi:smoker`."""
    log_target: bool = False
    """Fit the logarithm of the target."""
    fit_intercept: bool = True
    """Fit an intercept. Without one, the line passes through zero."""
    ridge: float = Field(0.0, ge=0, le=1e200)
    """Shrink the coefficients: adds ridge x the sum of their squares to the squared errors."""
    learning_rate: float | None = Field(None, gt=0)
    """A fixed step for gradient descent. Without one, descent picks its own steps."""
    max_iterations: int = Field(10_000, ge=1, le=MAX_ITERATIONS)
    """The most steps that descent may take."""
    tolerance: float = Field(1e-10, ge=0, lt=1)
    """With `learning_rate`: stop at this fraction of the first gradient. 0 runs every step."""


class CompareOptions(DesignOptions):
    learning_rate: float = Field(0.01, gt=0)
    """The fixed step of both descent solvers."""


class FitOptions(DesignOptions):
    name: Name | None = None
    """Fitting a name again adds a version. Generated when left out."""
    solver: Literal["auto", "closed_form", "gradient_descent", "gradient_descent_loop"] = "auto"
    """`auto` takes the closed form for small data, and gradient descent for large."""
    history: bool = False
    """Adds `history`: the error at each step of the solver."""
    test_size: float | None = Field(None, gt=0, le=1e15)
    """Rows to hold out for `metrics.test`: a count, or a fraction below 1."""
    split: Literal["random", "last", "forward"] = "random"
    """`last` holds out the last rows. `forward` also predicts each fold from earlier rows only."""
    time_column: str | None = None
    """The column that orders the rows, for `split`, `half_life` and `hac_lags`."""
    refit: bool = False
    """Score the held-out rows, and then store the model fitted on all the rows."""
    seed: int = Field(0, ge=0, le=2**32 - 1)
    """Fixes the random choice of held-out rows and folds."""
    tune_ridge: bool = False
    """Pick `ridge` by leave-one-out cross-validation."""
    lasso: float = Field(0.0, ge=0, le=1e200)
    """Shrink some coefficients to 0: adds lasso x the sum of their sizes to the squared errors."""
    tune_lasso: bool = False
    """Pick `lasso` by cross-validation, with 5 folds unless `cv` is given."""
    standardize: bool | None = None
    """Make a penalty independent of units and of reference values. On with a lasso if left out."""
    non_negative: bool = False
    """Keep every coefficient at 0 or above."""
    bounds: list[str] | None = Field(None, max_length=10_000)
    """Limits on coefficients, such as `TV>=0` and `Radio<=0.5`."""
    group_by: list[str] | None = Field(None, min_length=1, max_length=10)
    """Key columns, such as `store`. The model holds a fit for each of their values."""
    shrink: bool = False
    """Pull each group's fit towards the others: the fewer its rows, the further."""
    absorb: list[str] | None = Field(None, min_length=1, max_length=10)
    """Columns whose values each get their own intercept (fixed effects), kept out of `terms`."""
    cluster: list[str] | None = Field(None, min_length=1, max_length=2)
    """Columns such as `user`, where rows with one value are related. Gives clustered errors."""
    hac_lags: int | None = Field(None, ge=0, le=10_000)
    """For a time series: Newey-West standard errors, with this many lags."""
    loss: Literal["squared", "huber", "logistic", "poisson"] = "squared"
    """`huber` resists outliers, `logistic` fits a yes/no target, and `poisson` fits counts."""
    positive: Annotated[str | None, BeforeValidator(_spelled)] = Field(None, max_length=1000)
    """With `loss=logistic`: the value of the target whose probability is predicted."""
    exposure_column: str | None = None
    """With `loss=poisson`: the column that holds each row's exposure, such as days observed."""
    cv: int | None = Field(None, ge=2, le=100)
    """Cross-validate with this many folds, for `metrics.cv`."""
    robust_errors: bool | None = None
    """Standard errors that allow for unequal noise. Left out, only `loss=poisson` has them."""
    keep_sample: bool = False
    """Keep up to 1,000 training rows with the model, for its report's plots."""
    half_life: float | None = Field(None, ge=0.01, le=1e15)
    """A row's weight halves each time this many later rows come, in appends too."""
    keep_versions: Version | None = None
    """Keep only this many of the newest versions, and any that have an alias."""
    source: str | None = Field(None, max_length=4096)
    """A path or glob of CSV or Parquet files under FITLINE_DATA_ROOTS, in place of rows."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where the heavy arithmetic runs. `auto` is the CPU."""


class AppendOptions(LabelledOptions):
    from_version: Version | None = None
    """Build on this version, not the newest, to undo a bad batch."""
    keep_versions: Version | None = None
    """From now on, keep only this many of the newest versions, and any that have an alias."""


class _ModelOptions(Options):
    model: Reference
    """`name` for its newest version, `name@3` or `name@alias`."""
    unseen_levels: Literal["error", "average"] = "error"
    """For a category value that training did not have. `average` gives it the average effect."""


class EvaluateOptions(LabelledOptions, _ModelOptions):
    pass


class EvaluateModelsOptions(LabelledOptions):
    models: list[Reference] = Field(min_length=1, max_length=100)
    """The models to score, each as `name`, `name@3` or `name@alias`."""
    unseen_levels: Literal["error", "average"] = "error"
    """With `error`, a row with a category value that some model has not seen is left out."""


class PredictOptions(ReadOptions, _ModelOptions):
    invalid_rows: Literal["error", "return_null"] = "error"
    """What to do with a row that has a gap, or a category value that training did not have."""
    keep: list[str] | None = None
    """Input columns to return too, such as an id."""
    interval: Literal["confidence", "prediction"] | None = None
    """Adds `lower` and `upper`: `confidence` for the mean of such rows, `prediction` for one."""
    level: float = Field(0.95, gt=0, lt=1)
    """The confidence level of the interval."""
    explain: bool = False
    """Adds `baseline`, the average row's prediction, and each feature's `contributions`."""
    check_range: bool = False
    """Adds `extrapolated`: whether a row has a value beyond those seen in training."""


class SummaryOptions(Options):
    level: float = Field(0.95, gt=0, lt=1)
    """The confidence level of the intervals."""
    covariance: bool = False
    """Adds the covariance matrix of the estimates."""
    group: list[str] | None = None
    """One group of a model with `group_by`: a value for each key column."""


class HypothesisOptions(Options):
    hypotheses: list[str] = Field(min_length=1, max_length=1000)
    """Linear statements about coefficients, such as `` `arm[b]` - `arm[c]` = 0 ``."""
    level: float = Field(0.95, gt=0, lt=1)
    """The confidence level of the intervals."""
    group: list[str] | None = None
    """One group of a model with `group_by`: a value for each key column."""


class ImportOptions(Options):
    name: Name | None = None
    """The name to store it under, if not its own."""


class PlainModel(ImportOptions):
    """A linear model that was fitted elsewhere."""

    features: list[str] = Field(min_length=1)
    coefficients: list[StrictFloat]
    """One for each feature."""
    intercept: StrictFloat = 0.0
    target: str = "y"
    """The column that /evaluate scores it against."""
    log_target: bool = False
    """The coefficients give the logarithm of the target."""


class AliasTarget(Options):
    version: Version
