"""What is known about a repository: records that outlive a run, in git, with an index that can be rebuilt."""
