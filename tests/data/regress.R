# Makes regress.json, R's answers for tests/test_regress_rates.py. In this folder:
#   python -c "import test_regress_rates as t; t.write_frames()" && Rscript regress.R
# with the folder above on PYTHONPATH. It needs jsonlite.
answer <- function(file, formula, family, weighted = FALSE) {
  data <- read.csv(paste0(file, ".csv"), stringsAsFactors = TRUE)
  data$w <- if (weighted) data$w / mean(data$w) else 1
  model <- glm(formula, family, data, w, control = glm.control(epsilon = 1e-14, maxit = 100))
  link <- predict(model, data[1:3, ], se.fit = TRUE)
  list(coef = unname(coef(model)), se = unname(sqrt(diag(vcov(model)))), aic = AIC(model),
       bic = BIC(model), link = unname(link$fit), link_se = unname(link$se.fit),
       residuals = unname(residuals(model, "response")[1:3]))
}
rate <- narr86 ~ pcnv + race + sqrt(inc86) + factor(born60) + pcnv:race + offset(log(months))
share <- cbind(NABOVE, NBELOW) ~ LOWINC + sqrt(PERBLACK) + PTRATIO + offset(-PERHISP / 100)
answers <- list(
  rate = answer("arrests", rate, poisson),
  weighted_rate = answer("arrests", rate, poisson, TRUE),
  share = answer("schools", share, binomial),
  weighted_share = answer("schools", share, binomial, TRUE),
  text = answer("wives", works ~ educ + age + factor(city), binomial),
  linear = answer("wives", hours ~ educ + age + offset(30 * exper), gaussian, TRUE)
)
writeLines(jsonlite::toJSON(answers, digits = NA, auto_unbox = TRUE, pretty = TRUE), "regress.json")
unlink(c("arrests.csv", "schools.csv", "wives.csv"))
