# Coefficients, then their errors, with unit and period absorbed and clusters by unit.
library(fixest)
setFixest_nthreads(0)

fit <- function(data) {
  model <- feols(
    as.formula(paste("y ~", features(data), "| unit + period")), data,
    cluster = ~unit, fixef.rm = "none", lean = TRUE, notes = FALSE
  )
  c(coef(model), se(model))
}
