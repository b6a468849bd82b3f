# Rscript tests/answers/formulas.R > tests/answers/formulas.json, with FITLINE_REFERENCE_DATA set.
library(splines)
set.seed(15)
n <- 160
rows <- data.frame(
  x = round(rlnorm(n), 3), z = round(rnorm(n, 5, 2), 2), w = round(runif(n, -3, 3), 2),
  year = sample(1990:2024, n, TRUE), k = sample(c(2, 10, 33), n, TRUE),
  a = sample(c("lo", "mid", "up"), n, TRUE), b = sample(c("n", "s"), n, TRUE),
  g = sample(c("p", "q"), n, TRUE), flag = runif(n) < 0.5,
  t = format(as.POSIXct("2023-01-01", tz = "UTC") + sample(5e7, n), "%Y-%m-%dT%H:%M:%SZ")
)
rows$y <- round(exp(rnorm(n, 1 + rows$w / 5, 0.4)), 3)
train <- 1:150
rows[151:152, c("x", "z", "w", "year")] <- rbind(c(0.01, -4, -5, 1985), c(30, 14, 6, 2030))

moment <- function(t) as.POSIXct(t, "UTC", format = "%Y-%m-%dT%H:%M:%SZ")
part <- function(t, code) factor(as.integer(format(moment(t), code, tz = "America/New_York")))
waves <- function(x, period, pairs) {
  angles <- outer(2 * pi * x / period, seq_len(pairs))
  cbind(sin(angles), cos(angles))
}
days <- function(t) as.numeric(moment(t)) / 86400
C <- function(x, baseline = NULL) if (is.null(baseline)) factor(x) else relevel(factor(x), baseline)
spline <- function(x, df) ns(x, df = df)
hinge <- function(x, knot) pmax(x - knot, 0)
month <- function(t) part(t, "%m")
weekday <- function(t) part(t, "%u")

same <- c(
  "y ~ x + z", "y ~ z + a + x", "y ~ x * a", "y ~ a * b * g", "y ~ x * z * w * b", "y ~ x:a",
  "y ~ a + x:a", "y ~ x + x:a", "y ~ a + a:b", "y ~ a:b - 1", "y ~ 0 + x + a + b", "y ~ 0 + x:a + x:b",
  "y ~ -1 + x + x:a", "y ~ 0 + x + z", "y ~ 0 + a + 1", "y ~ x - 0", "y ~ (a + b) * (x + z)",
  "y ~ (x + z):(a + w)", "y ~ a * b * g - a:b:g", "y ~ x * a * b - a:b", "y ~ x:a:b + x:b + x",
  "y ~ x:a + x:b", "y ~ b:a + a + x", "y ~ x + z - x + w", "y ~ x * flag", "y ~ x:flag",
  "y ~ 0 + flag + x", "y ~ C(k) * x", "y ~ C(k) + k:x", "y ~ C(k):x + k",
  "y ~ C(a, baseline=\"up\") + x", "log(y) ~ log(x) + sqrt(x):b + abs(w) + log1p(x)",
  "y ~ I(z / x) + I(-w^2 + 2^-x * (z - 1)) + log(x + 1) + hinge(w, -0.5)",
  "y ~ poly(w, 3) + poly(year, 2)", "y ~ poly(year, 3) * b", "y ~ poly(log(x), 2) + z",
  "y ~ poly(w, 2) * poly(z, 2)", "y ~ 0 + a + poly(year, 3)", "y ~ a + poly(z, 2):a",
  "y ~ month(t) + weekday(t)", "y ~ x:weekday(t)"
)
pairs <- c(
  setNames(same, same),
  "y ~ spline(x, 4)" = "y ~ ns(x, df = 4)",
  "y ~ 0 + spline(z, 3)" = "y ~ 0 + ns(z, df = 3)",
  "y ~ spline(w, 1) + spline(log(x), df=2)" = "y ~ ns(w, df = 1) + ns(log(x), df = 2)",
  "y ~ a * spline(z, 3)" = "y ~ a * ns(z, df = 3)",
  "y ~ spline(w, 2):spline(z, 3)" = "y ~ ns(w, df = 2):ns(z, df = 3)",
  "y ~ spline(I(x^6), 5)" = "y ~ ns(x^6, df = 5)",
  "y ~ 0 + poly(z, 3)" = "y ~ 0 + poly(z, 3, raw = TRUE)",
  "y ~ poly(z, 2):b" = "y ~ poly(z, 2, raw = TRUE):b",
  "y ~ fourier(t, 365.25, 3) + fourier(z, 4, 1):b" = "y ~ waves(days(t), 365.25, 3) + waves(z, 4, 1):b",
  "y ~ hour(t) + t" = "y ~ part(t, '%H') + days(t)",
  "y ~ . - k + x:b" = "y ~ x + z + w + year + a + b + g + flag + x:b",
  "y ~ . + poly(z, 2) + weekday(t)" =
    "y ~ x + w + year + k + a + b + g + flag + poly(z, 2) + weekday(t)"
)
answers <- lapply(pairs, function(text) {
  fit <- lm(as.formula(text), rows[train, ])
  new <- predict(fit, rows, se.fit = TRUE)
  list(
    columns = sum(fit$assign > 0), sigma = summary(fit)$sigma,
    predicted = unname(new$fit[141:n]), std_errors = unname(new$se.fit[141:n])
  )
})
named <- lm(y ~ ns(x, df = 4) + poly(year, 2, raw = TRUE) * b + C(a, "up"), rows[train, ])

bikes <- read.csv(
  file.path(Sys.getenv("FITLINE_REFERENCE_DATA"), "real", "SeoulBikeData.csv"),
  fileEncoding = "latin1"
)
names(bikes)[c(2, 4, 5, 10)] <- c("count", "temperature", "humidity", "rain")
day <- as.Date(bikes$Date, "%d/%m/%Y")
demand <- lm(
  count ~ ns(temperature, df = 5) + ns(humidity, df = 3) + log1p(rain) +
    factor(Hour) * factor(format(day, "%u")) + factor(format(day, "%m")) + Holiday + Functioning.Day,
  bikes
)
cat(jsonlite::toJSON(list(
  rows = rows, formulas = answers, coefficients = unname(coef(named)),
  bikes = list(r2 = summary(demand)$r.squared, every_200th = unname(fitted(demand)[seq(1, 8760, 200)]))
), digits = I(13), auto_unbox = TRUE, dataframe = "columns"), "\n")
