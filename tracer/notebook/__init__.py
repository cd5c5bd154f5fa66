"""The stepper, frames and plots. Importing this package loads none of the notebook libraries."""
