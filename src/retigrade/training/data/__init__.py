"""What a network learns from: cached photos, their labels, how they are drawn, and how they are varied."""
