"""Transcripts of speech, from a file's own subtitles or from Whisper."""
