# Simulates counts with crossed, nested and random-slope effects, and stores glmmTMB's fits of them.
suppressMessages(library(glmmTMB))
set.seed(1)
donors <- 14
samples <- data.frame(donor = rep(sprintf("d%02d", 1:donors), each = 6), visit = rep(c("v0", "v1", "v2"), each = 2))
samples <- samples[runif(nrow(samples)) < 0.9, ]
n <- nrow(samples)
samples <- transform(
  samples,
  sample = sprintf("s%03d", 1:n), pool = sample(paste0("p", 1:5), n, TRUE),
  time = round(as.integer(factor(visit)) + rnorm(n, 0, 0.2), 2), log_size = round(rnorm(n, 0, 0.3), 2),
  condition = c("control", "treated")[as.integer(factor(donor)) %% 2 + 1]
)
effect <- function(group, sd) rnorm(length(unique(group)), 0, sd)[factor(group)]
genes <- 12
counts <- t(replicate(genes, with(samples, {
  random <- effect(donor, 0.4) + effect(pool, 0.2) + effect(paste(donor, visit), 0.15) + effect(donor, 0.2) * (time - 2)
  rnbinom(n, mu = exp(runif(1, 2, 6) + log_size + random), size = 15)
})))
dimnames(counts) <- list(sprintf("g%02d", 1:genes), samples$sample)

terms <- c("(1 | donor) + (1 | pool)", "(1 | donor/visit)", "(1 + time | donor)", "(time || donor)")
expected <- do.call(rbind, lapply(terms, function(term) do.call(rbind, lapply(rownames(counts), function(gene) {
  formula <- as.formula(paste("y ~ condition + time + offset(log_size) +", term))
  fit <- glmmTMB(formula, cbind(samples, y = counts[gene, ]), nbinom2)
  variances <- unlist(lapply(VarCorr(fit)$cond, diag))
  data.frame(
    term, gene, log_likelihood = -fit$fit$objective, intercept = fixef(fit)$cond[[1]], condition = fixef(fit)$cond[[2]],
    time = fixef(fit)$cond[[3]], dispersion = 1 / sigma(fit), first = variances[[1]], second = variances[[2]]
  )
}))))

store <- function(table, name) write.table(table, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
store(samples[c("sample", setdiff(names(samples), "sample"))], "random_samples")
store(data.frame(gene = rownames(counts), counts), "random_counts")
store(expected, "random_expected")
