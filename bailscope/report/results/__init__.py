"""What each job returns, and how it prints. None needs a model."""
