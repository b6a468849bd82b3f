# python -m tests.populations FOLDER && Rscript tests/answers/lme4.R FOLDER > tests/answers/lme4.json
suppressMessages(library(lme4))
folder <- commandArgs(trailingOnly = TRUE)[1]
control <- lmerControl(
  optCtrl = list(xtol_abs = 1e-12, ftol_abs = 1e-13, xtol_rel = 1e-10), calc.derivs = FALSE,
  check.nobs.vs.nRE = "ignore", check.conv.singular = "ignore"
)

fit <- function(name, intercept = 1) {
  rows <- read.csv(file.path(folder, paste0(name, ".csv")))
  terms <- paste(c(intercept, grep("^x", names(rows), value = TRUE)), collapse = " + ")
  formula <- as.formula(sprintf("y ~ %s + (%s | key)", terms, terms))
  lmer(formula, rows, weights = w, REML = FALSE, control = control)
}

answer <- function(model) list(
  log_likelihood = as.numeric(logLik(model)), sigma = sigma(model),
  mean = fixef(model), errors = sqrt(diag(as.matrix(vcov(model)))),
  covariance = as.numeric(VarCorr(model)$key), lines = as.matrix(head(coef(model)$key, 5))
)

seeds <- seq_along(list.files(folder, "^random")) - 1
cat(jsonlite::toJSON(digits = I(11), auto_unbox = TRUE, list(
  grunfeld = answer(fit("grunfeld")),
  houses = answer(fit("houses")),
  cars = answer(fit("cars")),
  grunfeld_no_intercept = answer(fit("grunfeld", 0)),
  random = sapply(seeds, function(seed) as.numeric(logLik(fit(paste0("random", seed)))))
)), "\n", sep = "")
