# Arguments: an adapter, a CSV file, and perhaps "wait". Prints the numbers of the adapter's `fit`.
# With "wait" it does so for each line of input, and reads the file again if the line is "read".
arguments <- commandArgs(trailingOnly = TRUE)
source(arguments[1])
data.table::setDTthreads(0)

read <- function() data.table::fread(arguments[2], data.table = FALSE, showProgress = FALSE)
features <- function(data) paste(grep("^x", names(data), value = TRUE), collapse = " + ")
say <- function(numbers) {
  cat(sprintf("%.17g", numbers), "\n")
  flush(stdout())
}

data <- read()
if (length(arguments) == 2) {
  say(fit(data))
} else {
  say(nrow(data))
  input <- file("stdin", "r")
  while (length(request <- readLines(input, 1))) say(fit(if (request == "read") read() else data))
}
