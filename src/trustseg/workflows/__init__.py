"""Private. One module per command: each joins the layers below into a job that reads and writes files."""
