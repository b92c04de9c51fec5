# Makes glm.json, R's answers for tests/test_rates.py. In this folder:
#   python -c "import test_rates; test_rates.write_cases()" && Rscript glm.R
# with the folder above on PYTHONPATH. It needs jsonlite.
answer <- function(model) {
  pearson <- sum(residuals(model, "pearson")^2) / model$df.residual
  list(coef = unname(coef(model)), se = unname(sqrt(diag(vcov(model)))), aic = AIC(model),
       bic = BIC(model), loglik = as.numeric(logLik(model)), dispersion = pearson)
}
tight <- glm.control(epsilon = 1e-14, maxit = 100)
arrests <- read.csv("arrests.csv")
plans <- read.csv("plans.csv")
arrests$w <- arrests$w / mean(arrests$w)
answers <- list(
  rate = answer(glm(y ~ x0 + x1 + x2 + offset(offset), poisson, arrests, w, control = tight)),
  trials = answer(glm(cbind(y, trials - y) ~ x0 + x1 + x2 + offset(offset), binomial, plans,
                      control = tight))
)
writeLines(jsonlite::toJSON(answers, digits = NA, auto_unbox = TRUE, pretty = TRUE), "glm.json")
unlink(c("arrests.csv", "plans.csv"))
