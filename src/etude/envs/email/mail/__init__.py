"""Mail itself: reading it from files, storing it, and searching it."""
