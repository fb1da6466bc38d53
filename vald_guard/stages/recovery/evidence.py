"""What the views' responses say, and how many of them say it."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import snowballstemmer

from vald_guard.models.sentences import Embed
from vald_guard.runtime.locks import lazy

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|\d+(?:[.,:]\d+)*|[^\W\d_\u3040-\u9fff]+(?:['’]t\b)?")

_NUMBERS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty""".split()
_SAME_AS = {word: str(value) for value, word in enumerate(_NUMBERS)} | {
    "gray": "grey",
    **dict.fromkeys(["not", "none", "never", "cannot"], "no"),
}
_EXACT = set("""yes no true false left right red orange yellow green blue purple pink brown black white grey""".split())
_FILLER = set(
    """a an the and or but of to in on at by for from with as is are was were be been being it its this
    that these those there here which who what has have had having do does did can could will would
    may might s i we you he she they his her their them also some very while into onto than then so
    such other another each both see seen show shows showing shown appear appears seem seems look
    looks depict depicts depicting feature features featuring contain contains visible present image
    picture photo photograph scene view answer foreground background few many several object objects
    middle""".split()
)


@lru_cache(maxsize=8192)
def _stem(word: str) -> str:
    return str(snowballstemmer.stemmer("english").stemWord(word))  # A stemmer has state, so threads can't share one.


def claims(text: str) -> dict[str, str]:
    """The words that carry content, each under a form that its inflections share."""
    words = ("no" if word.endswith(("'t", "’t")) else _SAME_AS.get(word, word) for word in _WORD.findall(text.lower()))
    return {word if is_exact(word) else _stem(word): word for word in words if word not in _FILLER}


def gist(text: str) -> str:
    """The words that carry content. A model's stock phrases would make any two of its responses look alike."""
    return " ".join(claims(text).values()) or text


def is_exact(claim: str) -> bool:
    """Numbers, colours, sides, yes and no: they embed almost like their opposites, so they are compared as words."""
    return claim in _EXACT or claim[0].isdigit()


class Evidence:
    """The views' responses to `question`. The original's response is never among them."""

    def __init__(self, question: str, responses: Sequence[str], embed: Embed) -> None:
        self.responses = list(responses)
        self._embed = embed
        self._asked = {claim for claim in claims(question) if not is_exact(claim)}
        self._claims = [claims(response) for response in responses]
        self.support = Counter(claim for found in self._claims for claim in found)
        self._words = {claim: word for found in reversed(self._claims) for claim, word in found.items()}

    @lazy
    def _vectors(self) -> np.ndarray:
        return self._embed([gist(response) for response in self.responses])

    @lazy
    def _agreement(self) -> np.ndarray:
        """Cosines between the responses, halved where their exact claims contradict each other."""
        exact = [set(filter(is_exact, found)) for found in self._claims]
        clash = np.array([[bool(ours - theirs and theirs - ours) for theirs in exact] for ours in exact])
        return np.asarray(self._vectors @ self._vectors.T * np.where(clash, 0.5, 1.0))

    @lazy
    def central(self) -> int:
        """The index of the response that agrees most with the others."""
        return int(self._agreement.sum(axis=1).round(5).argmax())

    @property
    def agreement(self) -> float:
        """How well the two closest responses agree."""
        return float(np.triu(self._agreement, 1).max())

    def closeness(self, text: str) -> float:
        """The mean cosine between `text` and the responses."""
        return float((self._vectors @ self._embed([gist(text)])[0]).mean())

    @property
    def central_closeness(self) -> float:
        return float((self._vectors @ self._vectors[self.central]).mean())

    def unsupported(self, text: str) -> list[str]:
        """The words of `text` that no response has, leaving out the question's own."""
        return [word for claim, word in claims(text).items() if not self.support[claim] and claim not in self._asked]

    def reversals(self, text: str) -> list[str]:
        """Where `text` may turn the meaning round: a "no" that it drops, or a word in place of one that all share.

        The question's own words count here, since it may offer a choice.
        """
        made = claims(text)
        lacking = {claim for claim, count in self.support.items() if count == len(self.responses)} - made.keys()
        swapped = [word for claim, word in made.items() if not self.support[claim]] if lacking else []
        return swapped + ["no"] * ("no" in self.omissions(text))

    def omissions(self, text: str) -> list[str]:
        """The words of most responses that `text` lacks, the best supported first."""
        made = claims(text)
        shared = (claim for claim, count in self.support.most_common() if 2 * count > len(self.responses))
        return [self._words[claim] for claim in shared if claim not in made]

    def contradictions(self, text: str) -> list[str]:
        """Exact claims that `text` makes in place of ones that more of the responses make."""
        made = {claim for claim in claims(text) if is_exact(claim)}
        rival = max(
            (count for claim, count in self.support.items() if is_exact(claim) and claim not in made), default=0
        )
        return sorted(claim for claim in made if self.support[claim] < rival)

    def tally(self) -> str:
        """Who supports what, as lines such as `3 of 3: dog, grass`."""
        counts = sorted(set(self.support.values()), reverse=True)
        return "\n".join(
            f"{count} of {len(self.responses)}: "
            + ", ".join(self._words[claim] for claim, support in self.support.items() if support == count)
            for count in counts
        )
