# Rscript tests/answers/glmnet.R > tests/answers/glmnet.json
suppressMessages(library(glmnet))
set.seed(1)
n <- 40
X <- round((matrix(rnorm(5 * n), n) + rnorm(n)) %*% diag(c(1, 100, 0.1, 3, 10)), 3)
colnames(X) <- letters[1:5]
town <- factor(sample(c("Ayr", "Oban", "Perth", "Wick"), n, TRUE))
w <- sample(1:4, n, TRUE)
y <- round(drop(X %*% c(2, -0.02, 5, 0, 0)) + c(3, 0, 0, -2)[town] + rnorm(n), 2)

lasso <- 60
glmnet.control(thresh = 1e-24, maxit = 1e7)
fit <- function(X, ...) glmnet(X, y, weights = w, lambda = lasso / (2 * sum(w)), ...)
theta <- function(...) as.numeric(coef(fit(X, ...)))
deviations <- sqrt(diag(cov.wt(X, w / sum(w), method = "ML")$cov))
every_level <- cbind(sweep(X, 2, deviations, "/"), model.matrix(~ 0 + town))

cat(jsonlite::toJSON(digits = NA, auto_unbox = TRUE, list(
  table = c(as.list(data.frame(X)), list(town = town, w = w, y = y)),
  lasso = lasso,
  standardized = theta(),
  raw = theta(standardize = FALSE),
  no_intercept = theta(intercept = FALSE),
  non_negative = theta(lower.limits = 0),
  bounded = theta(lower.limits = c(-Inf, -0.004, -Inf, -Inf, -Inf), upper.limits = c(0.3, Inf, Inf, Inf, Inf)),
  fitted_with_town = as.numeric(predict(fit(every_level, standardize = FALSE), every_level))
)), "\n", sep = "")
