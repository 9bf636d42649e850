"""Which of the host's files a command sees."""
