"""What an agent is shown: its first message, its transcript, and their size against the model's window."""
