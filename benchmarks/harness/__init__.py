"""What every task is built from: rows, tables, timers and the page that they fill."""
