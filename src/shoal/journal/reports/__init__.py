"""The facts and sentences in which every view describes a run."""
