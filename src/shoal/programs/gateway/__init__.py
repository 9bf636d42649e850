"""The gateway's far side: a program's own requests, vetted, priced and sent on to its provider."""
