"""What is true: the user's check or score, run on a fresh copy of an exact tree."""
