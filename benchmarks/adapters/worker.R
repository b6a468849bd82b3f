# Times an adapter's `fit` on saved columns. See harness/r.py, which writes the request.
folder <- commandArgs(trailingOnly = TRUE)[1]
request <- jsonlite::read_json(file.path(folder, "request.json"))

read_column <- function(name) {
  shape <- unlist(request$shapes[[name]])
  values <- readBin(file.path(folder, name), "double", prod(shape))
  if (length(shape) == 2) matrix(values, shape[1]) else values
}

prepare <- identity
source(request$adapter)
data <- prepare(sapply(names(request$shapes), read_column, simplify = FALSE))

seconds <- c()
results <- list()
# As in harness/timing.py, a first run stands alone only if it is long.
while (!length(seconds) || sum(seconds) < request$budget * (if (length(seconds) == 1) 3 else 1)) {
  gc()
  started <- Sys.time()
  result <- do.call(fit, c(list(quote(data)), request$options))
  seconds <- c(seconds, as.numeric(Sys.time() - started, units = "secs"))
  results <- c(results, list(I(as.numeric(result))))
  if (length(seconds) == 20) break
}
reply <- list(seconds = min(seconds), results = results)
jsonlite::write_json(reply, file.path(folder, "reply.json"), auto_unbox = TRUE, digits = I(17))
