"""The statistical models of a cohort."""
