"""What source files say about their tests, read without running them."""
