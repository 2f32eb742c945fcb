"""What is fitted to a fold's training samples, and applied to any, before a decoder sees them."""
