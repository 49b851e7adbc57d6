# `test_bindings.py` says what the libraries compute.
library(coldpress)

refused <- function(status, words, action) {
  error <- tryCatch(action, coldpress_error = identity)
  stopifnot(error$status == status, grepl(words, conditionMessage(error), fixed = TRUE))
}

model <- load_library("cube.so", threads = 2, prefix = "mine")
cube <- outer(outer(6 * 0:1, 3 * 0:1, "+"), 0:2, "+")
outputs <- predict(model, cube, c(4, 0), 2)
stopifnot(
  dim(predict(model, array(0, c(5000, 2, 3)), integer(5000), 2)[[1]]) == c(5000, 3),
  identical(outputs, list(rows = rbind(c(406, 408, 410), c(18, 20, 22)), total = 66, negative = double())),
  identical(predict(model, scale = 2, cube, index = c(4L, 0L)), outputs),
  identical(predict(model, cube[1, , , drop = FALSE], 4, 2)$rows, rbind(c(406, 408, 410))),
  grepl('"cube"', model$description)
)
gctorture(TRUE)
again <- predict(load_library("cube.so", threads = 1, prefix = "mine"), cube, c(4, 0), 2)
gctorture(FALSE)
stopifnot(identical(again, outputs))

refused(4, "index 5", predict(model, cube, c(5, 0), 2))
refused(3, "'cube'", predict(model, aperm(cube), c(4, 0), 2))
refused(3, "9 dimensions", predict(model, array(0, rep(1, 9)), c(4, 0), 2))
for (index in list(c(0.5, 0), c(NA, 0L), c(2^63, 0))) refused(2, "'index'", predict(model, cube, index, 2))
refused(2, "factor", predict(model, cube, factor(c("a", "b")), 2))
refused(1, "3 inputs", predict(model))
refused(1, "3 inputs", predict(model, cube, c(4, 0), 2, 2))
refused(1, "cube, index, scale", predict(model, cube, c(4, 0), size = 2))
refused(1, "prefix", load_library("cube.so"))
refused(1, "missing.so", load_library("missing.so"))
refused(1, "not a whole", load_library("truncated.so"))
refused(6, "cube.h: ", load_library("cube.so", "cube.h", prefix = "mine"))
refused(1, "another R process", predict(unserialize(serialize(model, NULL)), cube, c(4, 0), 2))
close(model)
close(model)
refused(1, "closed", predict(model, cube, c(4, 0), 2))

types <- load_library("kinds.so")
stopifnot(file.rename("later.so", "kinds.so"))
stopifnot(identical(predict(load_library("kinds.so", "cube.so.weights", prefix = "mine"), cube, c(4, 0), 2), outputs))
given <- list(
  c(1, 2^127), c(1, 1e300), c(FALSE, TRUE), c(-128, 127), c(1, -2^15), c(1, -2^31), c(1, -2^63), c(1, 255), c(1, 65535),
  c(1, 2^32 - 1), c(1, 2^63), c(1, -2.5), c(1, -2.5)
)
call_with <- function(places, values) unname(do.call(predict, c(list(types), replace(given, places, values))))
stopifnot(identical(call_with(NULL, list()), c(lapply(given, rev), list(c(2, -5)))))
stopifnot(
  identical(call_with(12:13, list(c(1.4 * 2^-24, 65519), c(1.003, -1e39)))[12:13], list(c(65504, 2^-24), c(-Inf, 1))),
  identical(call_with(12:13, list(c(0, 65520), c(NaN, 1.999)))[12:13], list(c(Inf, 0), c(2, NaN)))
)
refused(2, "cannot hold", call_with(8, list(c(1, 256))))
cat("checked\n")
