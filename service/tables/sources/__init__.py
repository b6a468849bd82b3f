"""Files that the server reads itself, on disk or in S3."""
