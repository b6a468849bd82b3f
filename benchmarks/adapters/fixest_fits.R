# Coefficients, then their errors, with unit and period absorbed and clusters by unit.
library(fixest)
setFixest_nthreads(0)

prepare <- function(data) {
  data.frame(y = data$y, data$X, unit = as.integer(data$unit), period = as.integer(data$period))
}

fit <- function(data) {
  terms <- paste(grep("^X", names(data), value = TRUE), collapse = " + ")
  model <- feols(
    as.formula(paste("y ~", terms, "| unit + period")), data,
    cluster = ~unit, fixef.rm = "none", lean = TRUE, notes = FALSE
  )
  c(coef(model), se(model))
}
