"""Tasks that rebuild a program, and the formats of ProgramBench. See docs/lab/benchmarks.md."""
