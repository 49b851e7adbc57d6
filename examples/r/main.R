# coldpress bindings r -o package && R CMD INSTALL package && Rscript main.R
model <- coldpress::load_library("model.so")
flowers <- rbind(c(5.1, 3.5, 1.4, 0.2), c(6.7, 3.0, 5.2, 2.3))

chances <- predict(model, flowers)
cat(sprintf("%f %f %f\n", chances[, 1], chances[, 2], chances[, 3]), sep = "")
