# Runs a library that Coldpress exported. Install this folder with `R CMD INSTALL`.
#
#     model <- coldpress::load_library("model.so")
#     logits <- predict(model, images)
#
# An array has the dimensions that it has in Python, in the same order: x[i, j] here is x[i - 1, j - 1] there.

# A failure in C comes back as a status and a message.
checked <- function(result) {
  if (result[[1]] != 0) stop(errorCondition(result[[2]], status = result[[1]], class = "coldpress_error"))
  result[[2]]
}

# A side file of `weights` is looked for beside the library. With `threads` 0, all are used.
load_library <- function(path, weights = NULL, threads = 0, prefix = "coldpress") {
  is_text <- function(x) is.character(x) && length(x) == 1 && !is.na(x)
  stopifnot(is_text(path), is.null(weights) || is_text(weights), is_text(prefix))
  model <- checked(.Call(open_model, path.expand(path), if (!is.null(weights)) path.expand(weights), threads, prefix))
  structure(model, names = c("session", "description", "ranks", "output_names"), class = "coldpress_model")
}

# Reversing the dimensions turns R's order of elements into C's, and back.
as_input <- function(x, rank) {
  if (is.data.frame(x)) x <- as.matrix(x)
  if (!(is.numeric(x) || is.logical(x) || is.raw(x))) checked(list(2L, paste("an input must hold numbers, not", class(x)[1])))
  shape <- if (!is.null(dim(x))) dim(x) else if (length(x) != 1 || !identical(rank, 0L)) length(x)
  list(as.double(shape), as.double(if (length(shape) > 1) aperm(x) else x))
}

as_output <- function(output) {
  if (length(output[[1]]) > 1) aperm(array(output[[2]], rev(output[[1]]))) else output[[2]]
}

# One array, or a named list if the model has several outputs. They hold doubles or logicals.
predict.coldpress_model <- function(object, ...) {
  inputs <- list(...)
  places <- match(names(inputs), names(object$ranks))
  if (any(nzchar(names(inputs)))) {
    places[!nzchar(names(inputs))] <- setdiff(seq_along(inputs), places)[seq_len(sum(!nzchar(names(inputs))))]
    if (anyNA(places) || anyDuplicated(places)) checked(list(1L, paste("the inputs are", toString(names(object$ranks)))))
    inputs <- inputs[order(places)]
  }
  inputs <- Map(as_input, inputs, unname(object$ranks)[seq_along(inputs)])
  outputs <- lapply(checked(.Call(run_model, object$session, inputs)), as_output)
  if (length(outputs) == 1) outputs[[1]] else structure(outputs, names = object$output_names)
}

# Ends its threads and frees its memory now, and not when it is collected.
close.coldpress_model <- function(con, ...) invisible(.Call(close_model, con$session))
