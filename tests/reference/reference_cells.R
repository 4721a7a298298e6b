# glmmTMB's nbinom2 fits of single cells. Run in this folder. The counts are simulated here, with a fixed seed.
library(glmmTMB)
set.seed(18)
donor <- rep(1:12, c(60, 15, 110, 40, 85, 30, 70, 12, 95, 55, 45, 80))
cells <- data.frame(donor = paste0("d", donor), group = c("a", "b")[1 + donor %% 2], state = round(rnorm(length(donor)), 3))
cells$log_size <- round(rnorm(nrow(cells), 0, 0.5), 3)
fits <- NULL
for (gene in 1:24) {
  mean <- exp(cells$log_size + runif(1, -1, 3) + rnorm(12, 0, runif(1, 0, 0.6))[donor] +
    rnorm(1, 0, 0.5) * (cells$group == "b") + rnorm(1, 0, 0.3) * cells$state)
  cells$y <- rnbinom(nrow(cells), mu = mean, size = exp(runif(1, -1, 2)))
  fit <- glmmTMB(y ~ group * state + offset(log_size) + (1 | donor), cells, family = nbinom2)
  table <- summary(fit)$coefficients$cond
  name <- sprintf("g%02d", gene)
  fits <- rbind(fits, data.frame(gene = name, estimate = table[, 1], std_error = table[, 2], dispersion = 1 / sigma(fit)))
  names(cells)[names(cells) == "y"] <- name
}
write.csv(cells, "cells.csv", row.names = FALSE, quote = FALSE)
write.csv(fits, "cells_glmmtmb.csv", row.names = FALSE, quote = FALSE)
