"""What the service sends back. A number that is undefined is None."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from fitline.tables import Viewable


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Notice(Reply):
    """A warning."""

    code: str
    message: str


class Problem(Reply):
    """An error, as RFC 9457 lays out."""

    type: str
    title: str
    status: int
    code: str
    """Stable, for programs."""
    detail: str
    """The cause, the place and the remedy, for people."""


class Timing(Reply):
    parse_ms: float
    compute_ms: float
    store_ms: float | None = None
    total_ms: float


class SolverReport(Reply):
    requested: str
    used: str
    method: str
    reason: str
    iterations: int
    converged: bool
    device: str


class FitMetrics(Reply):
    mse: float | None
    rmse: float | None
    r2: float | None
    """Null with `loss=logistic` or `loss=poisson`."""
    deviance: float | None = None
    """With a `loss`: the weighted sum that it minimises."""
    null_deviance: float | None = None
    """Of the training rows, under a logistic or Poisson model with no terms."""
    pseudo_r2: float | None = None
    """The share of `null_deviance` that the terms explain."""
    log_loss: float | None = None
    brier: float | None = None
    auc: float | None = None
    """With `loss=logistic`: the chance that a positive row outranks a negative one."""


class Metrics(FitMetrics):
    mae: float | None
    median_absolute_error: float | None
    max_error: float | None
    msle: float | None
    explained_variance: float | None
    mean_poisson_deviance: float | None
    mean_gamma_deviance: float | None
    bias: float | None = None
    """The mean of prediction - target."""
    mape: float | None = None
    """The mean of |prediction - target| / |target|, as a fraction. None if a target is 0."""


class FoldMetrics(FitMetrics):
    folds: list[float | None] | None = None
    """Each fold's RMSE."""


class ModelMetrics(Reply):
    train: FitMetrics
    test: Metrics | None = None
    cv: FoldMetrics | None = None


class History(Reply):
    iterations: list[int]
    loss: list[float | None]
    parameters: list[list[float | None]] | None = None
    """The intercept and coefficients at each point, for up to 50 terms."""


class LassoPath(Reply):
    """The error of the out-of-fold predictions at each `lasso` that was tried, largest first."""

    lasso: list[float]
    mse: list[float | None]
    rmse: list[float | None]


class Outlier(Reply):
    file: str | None = None
    """With `source`: the file that holds the row."""
    row: int
    """Counted from 1, in the table as it was sent."""
    residual: float
    weight: float
    """How much it counted, where an ordinary row counts 1."""


class Model(Viewable, Reply):
    """One version of a fitted model."""

    model: str
    """`name@version`."""
    name: str
    version: int
    created_at: str
    target: str
    features: list[str]
    """The input columns."""
    inputs: list[str] | None = None
    """If a prediction needs keys or an exposure too: all its columns, in order."""
    terms: list[str]
    """The model's columns, after encoding."""
    intercept: float
    coefficients: list[float]
    """One for each term."""
    scale: str | None = None
    """With a logistic or Poisson loss, their units: log odds, log count or log rate."""
    outliers: list[Outlier] | None = None
    """With `loss=huber`: up to 100 rows that it trusted least, worst first."""
    rows: int
    rows_dropped: int
    groups: int | None = None
    """With `group_by`: their count. `intercept` and `coefficients` are then the overall fit."""
    absorbed: dict[str, int] | None = None
    """With `absorb`: how many values each of its columns has."""
    effective_rows: float | None = None
    """With `half_life`: the number of equal rows that the faded ones are worth."""
    rank: int | None
    options: dict[str, Any]
    solver: SolverReport
    metrics: ModelMetrics
    history: History | None = None
    path: LassoPath | None = None
    """With `tune_lasso`."""
    warnings: list[Notice]
    timing: Timing


class ModelBrief(Reply):
    model: str
    name: str
    version: int
    created_at: str
    target: str
    rows: int
    term_count: int
    r2: float | None
    fit_intercept: bool = True
    """Without an intercept, `r2` is uncentred."""
    log_target: bool = False
    """If so, `r2` is of the target's logarithm."""
    pseudo_r2: float | None = None
    """With a logistic or Poisson loss, in place of `r2`: the share of deviance explained."""
    test_auc: float | None = None
    cv_auc: float | None = None
    test_rmse: float | None = None
    test_units: str | None = None
    """What `test_rmse` is measured in, such as `price`."""
    cv_rmse: float | None = None
    cv_units: str | None = None
    """What `cv_rmse` is measured in, such as `price` or `log(price)`."""


class ModelList(Reply):
    models: list[ModelBrief]
    next: str | None
    """The `cursor` of the next page."""


class VersionList(Viewable, Reply):
    versions: list[ModelBrief]
    aliases: dict[str, int]
    next: str | None


class Alias(Reply):
    name: str
    alias: str
    version: int


class Predictions(Reply):
    model: str
    predictions: list[float | None]
    lower: list[float | None] | None = None
    upper: list[float | None] | None = None
    extrapolated: list[bool] | None = None
    baseline: float | None = None
    contributions: dict[str, list[float | None]] | None = None
    kept: dict[str, list[Any]] | None = None
    warnings: list[Notice]
    timing: Timing


class Failure(Reply):
    error: Problem


class BatchPredictions(Reply):
    results: list[Predictions | Failure]


class Evaluation(Viewable, Reply):
    model: str
    rows: int
    rows_dropped: int
    metrics: Metrics
    coverage: float | None = None
    """The share of the rows that lie inside their 95% prediction interval."""
    shift: dict[str, float | None] | None = None
    """How far each number feature's mean has moved, in training standard deviations."""
    warnings: list[Notice]
    timing: Timing


class RankedModel(Reply):
    model: str
    metrics: Metrics
    rows_unpredictable: int
    """The rows that have a target and that this model cannot predict."""
    warnings: list[Notice]


class Ranking(Viewable, Reply):
    ranked_by: Literal["rmse", "deviance"]
    rows: int
    """Those that every model can predict. All the metrics are of these."""
    results: list[RankedModel]
    """The best first."""
    warnings: list[Notice]
    timing: Timing


class Coefficients(Viewable, Reply):
    model: str
    rows: list[dict[str, Any]]
    """`term`, `estimate` and `std_error`; with `group_by`, the key columns, `rows` and `r2` too."""
    next: str | None
    """The `cursor` of the next page."""


class Estimate(Reply):
    term: str
    estimate: float | None
    """None if the training rows do not determine it."""
    std_error: float | None
    t: float | None
    p_value: float | None
    lower: float | None
    upper: float | None
    vif: float | None


class FeatureTest(Reply):
    """That all the terms which hold a feature are zero."""

    feature: str
    df: int
    f_statistic: float | None
    p_value: float | None


class Spread(Reply):
    """How one coefficient's estimates vary over the groups."""

    term: str
    groups: int
    """How many have rows that determine it."""
    mean: float | None
    std: float | None
    min: float | None
    p05: float | None
    p25: float | None
    median: float | None
    p75: float | None
    p95: float | None
    max: float | None
    true_std: float | None = None
    """With `shrink`: the estimated standard deviation of the groups' true coefficients."""


class Summary(Viewable, Reply):
    model: str
    group: list[str] | None = None
    """The key, if this is one group's."""
    groups: int | None = None
    spread: list[Spread] | None = None
    """With `group_by`, unless this is one group's."""
    rows: int
    level: float
    fit_intercept: bool = True
    """Without an intercept, `r2` is uncentred."""
    log_target: bool = False
    """If so, everything here is of the target's logarithm."""
    robust_errors: bool
    error_type: str = "ordinary"
    """The kind of standard errors: ordinary, hc3, hc0, cluster or hac."""
    clusters: int | None = None
    """With `cluster`: their count, or the smaller of two. Tests have 1 degree of freedom fewer."""
    estimates: list[Estimate]
    feature_tests: list[FeatureTest] = []
    covariance: list[list[float | None]] | None = None
    """With `covariance=true`: of the estimates, in their order."""
    r2: float | None
    within_r2: float | None = None
    """With `absorb`: the share of what the effects leave that the terms explain."""
    adjusted_r2: float | None = None
    f_statistic: float | None = None
    f_p_value: float | None = None
    sigma: float | None = None
    df_residual: float | None = None
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    condition_number: float | None = None
    loss: str | None = None
    """Unless it is the squared error. The rest are as in the model."""
    positive: str | None = None
    scale: str | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    pseudo_r2: float | None = None
    dispersion: float | None = None
    """With `loss=poisson`: how many times as much the counts vary as Poisson counts would."""
    outliers: list[Outlier] | None = None
    warnings: list[Notice]


class HypothesisEstimate(Reply):
    hypothesis: str
    estimate: float | None
    """Of the terms on the left less those on the right, without any plain number."""
    std_error: float | None
    t: float | None
    p_value: float | None
    lower: float | None
    upper: float | None


class HypothesisTest(Viewable, Reply):
    model: str
    level: float
    error_type: str
    clusters: int | None = None
    estimates: list[HypothesisEstimate]
    df: int
    """How many of the hypotheses do not follow from the others."""
    f_statistic: float | None
    p_value: float | None
    """Of all the hypotheses together."""
    warnings: list[Notice]


class SolverResult(Reply):
    solver: str
    intercept: float
    coefficients: list[float]
    loss: float | None
    iterations: int
    converged: bool
    compute_ms: float
    difference: float | None
    """The distance of θ from the closed form's, relative to that one's length."""


class SkippedSolver(Reply):
    solver: str
    code: str
    reason: str


class Comparison(Viewable, Reply):
    terms: list[str]
    rows: int
    results: list[SolverResult]
    skipped: list[SkippedSolver]
    warnings: list[Notice]


class Job(Reply):
    id: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    """From 0 to 1."""
    created_at: str
    result: Model | None = None
    error: Problem | None = None


class Health(Reply):
    status: str
