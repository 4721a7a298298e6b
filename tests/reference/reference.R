# Simulates the inputs in this folder and stores what edgeR, DESeq2, limma and glmmTMB make of them.
# Run it from here: Rscript reference.R
suppressMessages({library(edgeR); library(DESeq2); library(glmmTMB)})
set.seed(1)
save_table <- function(table, name) {
  numbers <- vapply(table, is.double, TRUE)
  table[numbers] <- lapply(table[numbers], signif, 10)
  write.table(table, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}
simulate <- function(name, samples, genes, log_effects) {
  level <- exp(rnorm(genes, 4.5, 1.3))
  dispersion <- (0.05 + 0.8 / level) * exp(rnorm(genes, 0, 0.5))
  counts <- matrix(rnbinom(length(log_effects), mu = level * exp(log_effects), size = 1 / dispersion), genes)
  dimnames(counts) <- list(sprintf("g%03d", seq_len(genes)), samples$sample)
  save_table(data.frame(gene = rownames(counts), counts), paste0(name, "_counts"))
  save_table(samples, paste0(name, "_samples"))
  counts
}

genes <- 500
samples <- data.frame(
  sample = sprintf("s%02d", 1:12), condition = rep(c("control", "treated"), 6), batch = rep(c("a", "b", "c"), each = 4),
  age = round(rnorm(12, 50, 10), 1), log_size = round(rnorm(12, 0, 0.4), 3)
)
design <- model.matrix(~ batch + age + condition, samples)
effects <- cbind(0, matrix(rnorm(2 * genes, 0, 0.3), genes), 0, rnorm(genes) * (runif(genes) < 0.2))
counts <- simulate("fixed", samples, genes, effects %*% t(design) + rep(samples$log_size, each = genes))

y <- calcNormFactors(DGEList(counts))
dds <- DESeq(DESeqDataSetFromMatrix(counts, samples, design), quiet = TRUE)
save_table(data.frame(
  sample = samples$sample, tmm = y$samples$norm.factors,
  upper_quartile = calcNormFactors(counts, method = "upperquartile"), median_ratio = sizeFactors(dds)
), "factors")

offsets <- matrix(samples$log_size, genes, 12, byrow = TRUE)
fixed <- glmFit(counts, design, dispersion = 0.1, offset = offsets, prior.count = 0)
lrt <- glmLRT(fixed, coef = 5)$table
logs <- voom(y, design)
weighted <- eBayes(lmFit(logs, design))
# limma's own F leaves the weights out of the coefficients' correlation, so take it from the sums of squares.
squares <- function(fit) fit$sigma^2 * fit$df.residual
voom_joint_f <- (squares(lmFit(logs, design[, -(2:3)])) - squares(weighted)) / 2 / weighted$s2.post
wald <- results(dds, cooksCutoff = FALSE)
grid <- exp(seq(log(1e-3), log(5), length.out = 800))
profile <- function(adjust) {
  values <- sapply(grid, function(alpha) adjustedProfileLik(alpha, counts, design, offsets, adjust = adjust))
  grid[max.col(values, "first")]
}
save_table(data.frame(
  gene = rownames(counts), kept = filterByExpr(counts, design, min.count = 60, min.total.count = 90),
  lrt_log2_fc = lrt$logFC, lrt_p = lrt$PValue, joint_p = glmLRT(fixed, coef = 2:3)$table$PValue,
  cox_reid = profile(TRUE), mle = profile(FALSE),
  voom_log2_fc = weighted$coefficients[, 5], voom_t = weighted$t[, 5], voom_joint_f,
  wald_log2_fc = wald$log2FoldChange, wald_z = wald$stat, wald_dispersion = dispersions(dds)
), "fixed_expected")

genes <- 60
donor <- rep(1:16, rep(1:4, 4))
samples <- data.frame(
  sample = sprintf("s%02d", seq_along(donor)), donor = sprintf("d%02d", donor),
  condition = ifelse(donor > 8, "treated", "control"), dose = round(runif(length(donor)), 2),
  log_size = round(rnorm(length(donor), -1, 0.4), 3)
)
by_donor <- matrix(rnorm(16 * genes, 0, c(0, 0.3, 0.8)), genes)
counts <- simulate("mixed", samples, genes, by_donor[, donor] + rep(samples$log_size + 0.3 * (donor > 8), each = genes))
save_table(do.call(rbind, lapply(rownames(counts), function(gene) {
  fit <- suppressWarnings(glmmTMB(
    count ~ condition + dose + offset(log_size) + (1 | donor), cbind(samples, count = counts[gene, ]), nbinom2
  ))
  beta <- fixef(fit)$cond
  data.frame(
    gene, intercept = beta[1], condition = beta[2], dose = beta[3], dispersion = 1 / sigma(fit),
    unit_variance = VarCorr(fit)$cond$donor[1], log_likelihood = -fit$fit$objective
  )
})), "mixed_expected")
packages <- c("edgeR", "limma", "DESeq2", "glmmTMB")
save_table(data.frame(package = packages, version = sapply(packages, function(p) format(packageVersion(p)))), "versions")
