# A random intercept and slopes, by maximum likelihood. Gives each group's line.
suppressPackageStartupMessages(library(lme4))

prepare <- function(data) data.frame(x = data$X, y = data$y, key = factor(data$keys))

fit <- function(data) {
  slopes <- paste(setdiff(names(data), c("y", "key")), collapse = " + ")
  formula <- as.formula(sprintf("y ~ %s + (%s | key)", slopes, slopes))
  # The derivatives only check convergence, and take about as long as the fit.
  model <- lmer(formula, data, REML = FALSE, control = lmerControl(calc.derivs = FALSE))
  t(coef(model)$key)
}
