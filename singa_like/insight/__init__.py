"""Tools that show what a model is made of, what the compiler did with it, and what went wrong."""

from singa_like.device.nans import NanError, check_nans
from singa_like.device.timeline import chrome_trace
from singa_like.insight.explanation import Explanation, explain
from singa_like.insight.summaries import Summary, summary

__all__ = [
    "Explanation",
    "NanError",
    "Summary",
    "check_nans",
    "chrome_trace",
    "explain",
    "summary",
]
