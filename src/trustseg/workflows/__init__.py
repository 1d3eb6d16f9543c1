"""One module or package for each command. Each joins the layers below into a job that reads and writes files."""
