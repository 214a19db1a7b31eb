"""What can be asked of a cohort: audits, cascades, plans and simulations."""
