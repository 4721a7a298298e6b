# Writes tximport_expected.tsv for the files that test_against_tximport.py simulates:
#   python tests/reference/test_against_tximport.py FOLDER && Rscript tests/reference/reference_tximport.R FOLDER
library(tximport)
folder <- commandArgs(trailingOnly = TRUE)[1]
genes <- read.csv(file.path(folder, "genes.csv"))
found <- tximport(Sys.glob(file.path(folder, "salmon", "*", "quant.sf")), type = "salmon", tx2gene = genes, dropInfReps = TRUE)
offsets <- log(found$length) - rowMeans(log(found$length))
expected <- data.frame(gene = rownames(offsets), count = c(found$counts), offset = c(offsets))
write.table(expected, "tests/reference/tximport_expected.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
