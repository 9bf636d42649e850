"""Cases: inputs that the judge gives to the agents' program, and whose results it compares outside the sandbox."""
