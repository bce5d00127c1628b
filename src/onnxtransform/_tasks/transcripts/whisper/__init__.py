"""Transcribe recordings with Whisper, as the greedy ``generate`` of transformers does."""
