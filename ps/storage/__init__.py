"""The list of jobs, uploaded files, and who may write to them."""
