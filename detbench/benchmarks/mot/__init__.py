"""MOTChallenge, and the benchmarks that share its files, such as DanceTrack and VisDrone."""
