paths <- commandArgs(trailingOnly = TRUE)
orders <- read.csv(paths[1])
write.csv(aggregate(amount ~ country, orders, sum), paths[2], row.names = FALSE)
