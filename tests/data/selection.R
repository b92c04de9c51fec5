# Writes selection.json: what leaps and step choose. Run from the repository root with
#   python tests/selection_cases.py | Rscript tests/data/selection.R
cases <- jsonlite::fromJSON(readLines("stdin"))

solve <- function(case) {
  X <- case$X
  y <- case$y
  w <- if (is.null(case$weight)) rep(1, length(y)) else case$weight
  groups <- if (is.null(case$groups)) seq_len(ncol(X)) else case$groups
  terms <- paste0("g", unique(groups))
  for (g in unique(groups)) assign(paste0("g", g), X[, groups == g, drop = FALSE])
  kept <- c("1", sprintf("g%d", groups[unlist(case$keep) + 1]))
  scope <- list(lower = reformulate(kept, "y"), upper = reformulate(terms, "y"))
  chosen <- function(fit) I(which(paste0("g", groups) %in% labels(terms(fit))) - 1)

  answers <- list()
  for (walk in case$walks) {
    parts <- strsplit(walk, " ")[[1]]
    formula <- if (parts[3] == "full") scope$upper else scope$lower
    fit <- lm(formula, weights = w)
    if (parts[1] == "f") {
      repeat {
        drops <- drop1(fit, setdiff(labels(terms(fit)), kept), test = "F")[-1, ]
        adds <- if (all(terms %in% labels(terms(fit)))) drops[0, ] else
          add1(fit, scope$upper, test = "F")[-1, ]
        move <- if (any(drops$`Pr(>F)` > 0.10)) {
          paste("-", rownames(drops)[which.max(drops$`Pr(>F)`)])
        } else if (any(adds$`Pr(>F)` < 0.05)) {
          paste("+", rownames(adds)[which.min(adds$`Pr(>F)`)])
        } else break
        fit <- update(fit, paste("~ .", move))
      }
    }
    k <- if (parts[1] == "bic") log(length(y)) else 2
    if (parts[1] != "f") fit <- step(fit, scope, direction = parts[2], k = k, trace = 0)
    answers[[walk]] <- list(columns = chosen(fit), criterion = extractAIC(fit, k = k)[2])
  }
  if (isTRUE(case$leaps)) {
    best <- summary(leaps::regsubsets(X, y, nvmax = ncol(X)))
    columns <- lapply(seq_len(ncol(X)), function(k) I(unname(which(best$which[k, -1])) - 1))
    answers$leaps <- list(columns = columns, rss = best$rss)
  }
  answers
}

json <- jsonlite::toJSON(lapply(cases, solve), auto_unbox = TRUE, digits = NA)
writeLines(gsub('("[a-z0-9_ ]+":\\{)', "\n\\1", json), "tests/data/selection.json")
