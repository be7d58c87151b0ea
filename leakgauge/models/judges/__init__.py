"""Models that read reconstructions. No attack may import them."""
