"""What every group needs: processes, load, data, right answers and the page."""
