"""The one owner of output folders: it locks a folder, records what is written there, and keeps what people made."""
