"""Tool-selection evaluation: did the agent pick the right tools for each request?"""

from tracer.evaluate.cases import Case, read_cases
from tracer.evaluate.matching import evaluate
from tracer.evaluate.program import evaluate_program
from tracer.evaluate.report import Comparison, Evaluation, compare
from tracer.evaluate.score import Score

__all__ = ["Case", "Comparison", "Evaluation", "Score", "compare", "evaluate", "evaluate_program", "read_cases"]
