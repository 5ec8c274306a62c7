"""``report.html``: one page that shows a run's scores and what its model gets wrong."""
