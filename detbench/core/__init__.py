"""The parts of scoring that benchmarks share: ledgers, rules, metric keys, slices, runs, tables."""
