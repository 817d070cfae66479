"""Puts any embedding model's cosines on the scale of all-MiniLM-L6-v2, so that thresholds mean the same.

Each line of `_PROBES` is one request in four wordings. The model scores the pairs within each line. If its
median pair scores 0.95, and the reference model's 0.86, then its 0.95 counts as 0.86. The same goes for
each of `QUANTILES`, with straight lines between them.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from autopop.text import embeddings

REFERENCE_MODELS = ("english", "english-full")
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
REFERENCE = (0.453, 0.641, 0.752, 0.861, 0.942)  # `probe` of the model "english"
# A model that scores paraphrases as low as unrelated texts must not make everything similar.
MAX_RAISE = 0.15

_PROBES = """
where is my parcel | where is my parcel now | where is my package | can you track my parcel for me
cancel my order | please cancel my order | I want to cancel the order | how do I call off a purchase
I forgot my password | I have forgotten my password | I lost my password | help me reset my password
what time do you open | what time do you open today | when do you open | what are your opening hours
I was charged twice | I got charged twice | you charged me two times | there is a double charge on my bill
book a table for two | book a table for two people | reserve a table for two | I need a dinner reservation
is it going to rain | is it going to rain today | will it rain | what is the chance of rain later
change my address | change my home address | I need to update my address | I have moved to a new address
the app keeps crashing | the app keeps on crashing | my app crashes a lot | the app closes when I open it
how much is shipping | how much is the shipping | what does shipping cost | is there a delivery fee
talk to a person | let me talk to a person | I want to speak to a person | connect me to a human agent
set an alarm for six | set my alarm for six | set an alarm at six tomorrow | wake me up at six
how do I boil an egg | how do you boil an egg | how long do I boil eggs | the best way to cook an egg
send me the invoice | please send me my invoice | can you email the invoice | I need a copy of my bill
my flight is delayed | my flight was delayed | the flight is running late | is there a delay to my flight
sort a list in Python | how to sort a list in Python | Python sort list by value | order an array in Python
I want my money back | I want my money back now | give me my money back | can I get my money refunded
play some jazz | play some jazz music | put on some jazz | I would like to listen to jazz
close my account | close my account for good | I want to close this account | delete my account
who wrote this book | who wrote the book | who is the author of this book | tell me the book's author
the screen is cracked | my screen is cracked | I cracked the screen | the display on my phone is broken
summarize this article | summarize the article | write a summary of this article | shorten this article
is this in stock | is this item in stock | do you have this in stock | when will this be back in stock
I have a headache | I have a bad headache | my head hurts | what should I take for a headache
"""

Scale = Callable[[float], float]
_scales: dict[str, Scale] = {}


def probe(embedder: embeddings.Embedder) -> list[float]:
    lines = [line.split(" | ") for line in _PROBES.strip().splitlines()]
    vectors = embedder.embed_apart([text for line in lines for text in line]).reshape(len(lines), 4, -1)
    cosines = [one @ other for line in vectors for one, other in combinations(line, 2)]
    return [float(each) for each in np.quantile(cosines, QUANTILES)]


def scale_of(embedder: embeddings.Embedder) -> Scale:
    own = [0, *probe(embedder), 1]
    return lambda cosine: min(float(np.interp(cosine, own, [0, *REFERENCE, 1])), cosine + MAX_RAISE)


def installed_scale() -> Scale:
    """The scale of the installation's model, which each process works out once. Raises `EmbeddingError`."""
    name = embeddings.model_key()
    if name not in _scales:
        _scales[name] = float if name in REFERENCE_MODELS else scale_of(embeddings.load())
    return _scales[name]
