# Writes expression_expected.tsv. Run it in this folder.
library(edgeR)
counts <- as.matrix(read.delim("fixed_counts.tsv", row.names = 1))
samples <- data.frame(
  condition = rep(c("control", "treated"), 6), batch = rep(c("a", "b", "c"), c(3, 4, 5)), age = (1:12)^2 / 10
)
logs <- cpm(counts, log = TRUE, prior.count = 2)
adjusted <- removeBatchEffect(
  logs, batch = samples$batch, covariates = samples$age - mean(samples$age), design = model.matrix(~condition, samples)
)
expected <- data.frame(log2_cpm = c(logs[1:20, ]), adjusted = c(adjusted[1:20, ]))
write.table(signif(expected, 10), "expression_expected.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
