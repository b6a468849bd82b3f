"""One module for each section of the page: TITLE, METHOD and `plans(bench)`."""
