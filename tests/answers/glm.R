# python -m tests.visits FOLDER && Rscript tests/answers/glm.R FOLDER > tests/answers/glm.json
library(fixest)
visits <- read.csv(file.path(commandArgs(trailingOnly = TRUE)[1], "visits.csv"))
tight <- glm.control(epsilon = 1e-15, maxit = 100)

answer <- function(model, covariance = vcov) {
  # glm's errors use the weights of its last step but one, so start it again from its answer.
  model <- update(model, start = coef(model))
  list(
    estimates = coef(model), errors = sqrt(diag(covariance(model))),
    deviance = deviance(model), null_deviance = model$null.deviance, aic = AIC(model),
    dispersion = sum(residuals(model, "pearson")^2) / df.residual(model)
  )
}
clustered <- function(formula, family, cluster, ...) {
  model <- feglm(formula, visits, family, vcov = cluster, glm.tol = 1e-11, ...)
  model <- feglm(formula, visits, family, vcov = cluster, start = coef(model), ...)
  # feglm's own table has z tests. Its Wald test has G - 1 degrees of freedom, as feols has.
  test <- function(terms) wald(model, terms, print = FALSE)
  alone <- sapply(paste0("^\\Q", names(coef(model)), "\\E$"), function(term) test(term)$p)
  list(estimates = coef(model), errors = as.numeric(se(model)), p_values = unname(alone))
}

counts <- clicks ~ x + z + arm + offset(log(days))
answers <- list(
  logistic = answer(glm(bought ~ x + z + arm, binomial, visits, control = tight)),
  logistic_weighted = answer(glm(bought ~ x + z + arm, binomial, visits, w, control = tight)),
  logistic_robust = answer(
    glm(bought ~ x + z + arm, binomial, visits, w, control = tight), sandwich::sandwich
  ),
  logistic_no_intercept = answer(glm(bought ~ 0 + x + z, binomial, visits, control = tight)),
  logistic_clustered = clustered(bought ~ x + z + arm, binomial(), ~user),
  poisson = answer(glm(counts, poisson, visits, control = tight), sandwich::sandwich),
  poisson_plain = answer(glm(counts, poisson, visits, w, control = tight)),
  poisson_clustered = clustered(counts, poisson(), ~user, weights = ~w),
  poisson_clustered_twice = clustered(counts, poisson(), ~ user + week)
)
cat(jsonlite::toJSON(answers, digits = I(13), auto_unbox = TRUE, pretty = TRUE), "\n")
