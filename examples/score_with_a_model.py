"""Scoring rows with a model: a naive Bayes classifier says how likely each support ticket is to be urgent.

It is fitted on ten made-up, model-labelled messages, so it shows the pattern and is no use on real tickets. A model
from scikit-learn or ONNX goes in the same place: list its package in pipelines/requirements.txt and load it in `model`.
"""

import functools
import math
import re
from collections import Counter

from cronload import Pipeline, destinations, sources

URGENT = [
    "the site is down",
    "checkout fails for every customer",
    "we cannot log in and the outage goes on",
    "data is lost since the crash",
    "payments fail and nobody can order",
]
ROUTINE = [
    "could you send an invoice",
    "thanks for the nice update",
    "an idea for a later version",
    "how do I change the theme",
    "a copy of the manual would be nice",
]


def words(text):
    return re.findall(r"\w+", text.lower())


@functools.cache  # fitted once, and only by the step that scores
def model():
    """Each word's log odds of urgency, with add-one smoothing."""
    urgent, routine = Counter(words(" ".join(URGENT))), Counter(words(" ".join(ROUTINE)))
    vocabulary = urgent.keys() | routine.keys()

    def log_share(word, counts):
        return math.log((counts[word] + 1) / (counts.total() + len(vocabulary)))

    return {word: log_share(word, urgent) - log_share(word, routine) for word in vocabulary}


def score(ticket):
    log_odds = sum(model().get(word, 0) for word in words(ticket["message"] or ""))
    return ticket | {"urgency": round((1 + math.tanh(log_odds / 2)) / 2, 3)}


pipeline = Pipeline()

tickets = pipeline.extract("tickets", sources.Files("examples/data/tickets.csv"))
scored = tickets.scrub_emails().map(score).check("urgency between 0 and 1")
scored.load(destinations.Database("tickets", mode="merge", key="id"))
