"""What can be worked out from a run. The views only draw it."""
