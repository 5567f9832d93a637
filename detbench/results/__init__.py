"""What an evaluation gives: metrics, notes and sheets."""
