# python -m tests.panels FOLDER && Rscript tests/answers/fixest.R FOLDER > tests/answers/fixest.json
library(fixest)
panel <- read.csv(file.path(commandArgs(trailingOnly = TRUE)[1], "panel.csv"))

answer <- function(formula, vcov = "iid", weights = NULL) {
  model <- feols(formula, panel, vcov = vcov, weights = weights, fixef.rm = "none",
                 fixef.tol = 1e-11, notes = FALSE)
  table <- coeftable(model)
  list(
    estimates = table[, 1], errors = table[, 2], p_values = table[, 4],
    r2 = r2(model, "r2"), adjusted_r2 = r2(model, "ar2"), within_r2 = r2(model, "wr2"),
    fitted = head(fitted(model), 8)
  )
}

answers <- list(
  clustered = answer(y ~ x + z + arm, ~unit),
  clustered_weighted = answer(y ~ x + z + arm, ~unit, ~w),
  clustered_twice = answer(y ~ x + z + arm, ~ unit + year),
  clustered_twice_repaired = answer(y ~ x + z + factor(year), ~ unit + year),
  clustered_no_intercept = answer(y ~ 0 + x + z, ~unit),
  one = answer(y ~ x + z + arm | unit),
  one_weighted_clustered = answer(y ~ x + z + arm | unit, ~unit, ~w),
  two = answer(y ~ x + z + arm | unit + year),
  two_weighted = answer(y ~ x + z + arm | unit + year, weights = ~w),
  two_clustered = answer(y ~ x + z + arm | unit + year, ~unit),
  two_clustered_twice = answer(y ~ x + z + arm | unit + year, ~ unit + year),
  two_clustered_apart = answer(y ~ x + z + arm | unit + year, ~firm),
  nested_in_cluster = answer(y ~ x + z + arm | unit + year, ~state),
  nested = answer(y ~ x + z + arm | unit + state),
  nested_in_absorbed_cluster = answer(y ~ x + z + arm | unit + state, ~state),
  disconnected = answer(y ~ x + z + arm | unit + plant),
  disconnected_clustered = answer(y ~ x + z + arm | unit + plant, ~unit, ~w),
  three = answer(y ~ x + z + arm | unit + year + firm, ~unit, ~w),
  age_period_cohort = answer(y ~ x + z + arm | age + year + born)
)
cat(jsonlite::toJSON(answers, digits = I(13), auto_unbox = TRUE, na = "null", pretty = TRUE), "\n")
