# logsumexp of each row of a matrix, and its gradient, in JSON.
url <- Sys.getenv("GRADWIRE_URL", "http://localhost:8000")
key <- Sys.getenv("GRADWIRE_API_KEY")

gradwire <- function(route, ...) {
  # Without digits = NA, jsonlite rounds to four decimal places.
  body <- jsonlite::toJSON(list(...), digits = NA)
  handle <- curl::new_handle(copypostfields = body)
  curl::handle_setheaders(handle,
    "Content-Type" = "application/json", "Authorization" = paste("Bearer", key)
  )
  reply <- curl::curl_fetch_memory(paste0(url, "/v1/ops/", route), handle)
  content <- rawToChar(reply$content)
  if (reply$status_code != 200) stop(reply$status_code, ": ", content, call. = FALSE)
  # Simplifying would turn every number into text if one of them were "Infinity".
  lapply(jsonlite::fromJSON(content, simplifyVector = FALSE), as_array)
}

# A reply's data runs along the last axis first, and R's along the first.
as_array <- function(tensor) {
  values <- vapply(tensor$data, as.numeric, numeric(1))
  shape <- unlist(tensor$shape)
  if (length(shape) < 2) values else aperm(array(values, rev(shape)))
}

x <- rbind(c(1, 2, 3), c(4, 6, 8))  # jsonlite writes a matrix by row; axes count from 0
out <- gradwire("logsumexp/forward", x = x, axis = 1)$out
writeLines(paste(c("out", out), collapse = " "))

x_grad <- gradwire("logsumexp/grad", x = x, out_grad = c(1, 2), axis = 1)$x_grad
writeLines(paste(c("x_grad", t(x_grad)), collapse = " "))
