"""A model directory of versions: publishing, retention, rollback and inspection."""
