"""Words are told apart by their fingerprints, also against a profile that an earlier release stored."""

from dataclasses import replace
from itertools import product
from string import ascii_lowercase

import pytest

from fence.core.arguments.fingerprints import Fingerprints
from fence.core.arguments.profile import Profile, profile_call
from fence.core.arguments.topics import TopicIndex, are_apart, topic_of
from fence.core.policy import ToolPolicy

KEY = bytes(range(32))


def topic(text, version=None):
    profile = profile_call("post", {"text": text}, None, KEY)
    if version:
        field = profile.fields["text"]
        short = b"".join(field.sketch[at : at + 3] for at in range(0, len(field.sketch), 8))
        profile = replace(profile, fields={"text": field._replace(sketch=short)}, version=version)
    # Twice, since a catch-up stores an effect's profile again.
    return topic_of(Profile.loads(Profile.loads(profile.dumps()).dumps()), ToolPolicy())


def colliding_words():
    prints, seen = Fingerprints(KEY), {}
    for stem in map("".join, product(ascii_lowercase.replace("s", ""), repeat=4)):
        if (other := seen.setdefault(prints.of("w" + stem)[:3], stem)) != stem:
            return other, stem


def test_two_words_whose_first_three_bytes_collide_are_two_words():
    one, other = colliding_words()
    assert are_apart(topic(f"{one} harvest"), topic(f"{other} meeting"))
    assert not are_apart(topic(f"{one} harvest", 2), topic(f"{other} meeting", 2))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_profile_of_a_release_is_compared_by_its_words(version):
    stored, index = topic("The parcel left our warehouse", version), TopicIndex()
    reworded, unrelated = topic("Our warehouse sent the parcel"), topic("Lunch moves to Friday")
    index.add(1, stored)

    assert [are_apart(stored, reworded), are_apart(reworded, stored), are_apart(stored, unrelated)] == [
        False,
        False,
        True,
    ]
    assert (list(index.near(reworded)), list(index.near(unrelated))) == ([1], [])
