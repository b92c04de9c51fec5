# Makes glmnet.json, glmnet 4.1's answers for tests/test_glm_lasso.py. In this folder:
#   python -c "import test_glm_lasso; test_glm_lasso.write_cases()" && Rscript glmnet.R
# with the folder above on PYTHONPATH. It needs glmnet and jsonlite.
suppressMessages(library(glmnet))
glmnet.control(epsnr = 1e-14, mxitnr = 1000)
answer <- function(name, family, alpha = 1, kept = FALSE) {
  file <- paste0(name, ".csv")
  d <- read.csv(file)
  unlink(file)
  x <- as.matrix(d[startsWith(names(d), "x")])
  y <- if (family == "binomial") cbind(d$trials - d$y, d$y) else d$y
  factor <- c(!kept, rep(1, ncol(x) - 1))
  fit <- function(f, ...) {
    f(x, y, family = family, weights = d$sample_weight, offset = d$offset, alpha = alpha,
      penalty.factor = factor, thresh = 1e-22, maxit = 1e8, ...)
  }
  # Given a grid, glmnet neither ends early nor interpolates between the folds' own grids.
  grid <- fit(glmnet)$lambda[1] * 1e-4^(0:99 / 99)
  cv <- fit(cv.glmnet, lambda = grid, foldid = d$folds + 1)
  rows <- seq(1, 100, by = 9)
  rescaled <- 1 / mean(factor)  # glmnet scales the factors to a mean of 1
  list(lam = grid[rows] * rescaled, coef = t(as.matrix(coef(cv$glmnet.fit)))[rows, ],
       score = cv$cvm[rows], se = cv$cvsd[rows],
       min = cv$lambda.min * rescaled, one_se = cv$lambda.1se * rescaled)
}
answers <- list(
  hours = answer("hours", "gaussian"),
  work = answer("work", "binomial", kept = TRUE),
  plans = answer("plans", "binomial", kept = TRUE),
  arrests = answer("arrests", "poisson", alpha = 0.5)
)
writeLines(jsonlite::toJSON(answers, digits = 12, auto_unbox = TRUE, pretty = TRUE), "glmnet.json")
