# A random intercept and slopes, by maximum likelihood. Gives each group's line.
suppressPackageStartupMessages(library(lme4))

fit <- function(data) {
  formula <- as.formula(sprintf("y ~ %s + (%s | key)", features(data), features(data)))
  # The derivatives only check convergence, and take about as long as the fit.
  model <- lmer(formula, data, REML = FALSE, control = lmerControl(calc.derivs = FALSE))
  t(coef(model)$key)
}
