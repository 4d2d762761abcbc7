"""From the messages of one conversation to dialogues: along reply links, or in order and cut at long pauses."""

import itertools
import operator
from collections.abc import Iterator

from vhred_jax.corpus.formats.base import Input
from vhred_jax.corpus.formats.messages import ASIDE, FALSE_REPLY, NOTICE, SPEECH, Message
from vhred_jax.corpus.records import Record
from vhred_jax.errors import UserError

# More messages than these are cut at pauses: of a log, and of what the source itself calls one dialogue.
LONG_LOG, LONG_DIALOGUE = 10, 200
# The paths of a tree may hold its messages this many times over, or else this many messages.
TREE_GROWTH, TREE_ALLOWANCE = 20, 1000


def in_sequence(messages: list[Message], given: Input, longest: int | None = None) -> Iterator[Record]:
    """Of spoken messages, oldest first. If there are more than `longest`, their keys are times to cut at."""
    pause, starts = given.reading.pause_minutes * 60, [0]
    if longest is not None and pause and len(messages) > longest:
        times = [(place, each.key) for place, each in enumerate(messages) if each.key is not None]
        starts += [place for (_, before), (place, time) in itertools.pairwise(times) if time - before > pause]
        given.decided.flags["pause_minutes"] = str(given.reading.pause_minutes)
        given.decided.remarks["long pauses each began a new dialogue"] += len(starts) - 1
    for start, stop in itertools.pairwise([*starts, len(messages)]):
        yield from _dialogues(messages[start:stop], given)


def spoken(messages: list[Message], given: Input) -> list[Message]:
    if all(message.kind == SPEECH and message.text.strip() for message in messages):
        return messages
    return list(itertools.compress(messages, _are_spoken(messages, given)))


def parents_of(messages: list[Message]) -> list[int | None]:
    """The place of the message that each replies to."""
    places = {message.id: place for place, message in enumerate(messages) if message.id}
    return [places.get(message.parent) for message in messages]


def is_tree(parents: list[int | None]) -> bool:
    """In a chat, a few messages quote an earlier one. In a tree, most replies name theirs."""
    linked = len(parents) - parents.count(None)
    return linked > 0 and 2 * linked > len(parents) - 1


def along_replies(messages: list[Message], parents: list[int | None], given: Input) -> Iterator[Record]:
    """A dialogue from the root to each message that has no reply."""
    are_spoken, answered = _are_spoken(messages, given), set(parents)
    paths, room = [], max(TREE_ALLOWANCE, TREE_GROWTH * len(messages))
    for leaf in (place for place in range(len(messages)) if place not in answered):
        path = {leaf: None}  # ordered, and a guard against links that run in a circle
        while (parent := parents[next(reversed(path))]) is not None and parent not in path:
            path[parent] = None
        paths.append(path)
        if (room := room - len(path)) < 0:
            raise UserError(
                f"the thread that begins {messages[0].text[:40]!r} has so many side replies that its "
                f"{len(messages):,} messages would be learned more than {TREE_GROWTH} times over, which is the limit. "
                "--parent_column=none reads the messages in order instead"
            )
    given.skipped["messages whose replies run in a circle"] += len(messages) - len(set().union(*paths))
    for path in paths:
        yield from _dialogues([messages[place] for place in reversed(path) if are_spoken[place]], given)


def _are_spoken(messages: list[Message], given: Input) -> list[bool]:
    verdicts = []
    for message in messages:
        if message.kind == ASIDE and not (message.speaker.lower() == "system" and _system_replies(messages)):
            problem = "system and tool messages"
        elif message.kind == NOTICE:
            problem = "notices and stage directions"
        else:
            problem = "" if message.text.strip() or message.reply.strip() else "messages without text"
        if problem:
            given.skipped[problem] += 1
        verdicts.append(not problem)
    return verdicts


def _system_replies(messages: list[Message]) -> bool:
    """In task-oriented corpora the user's only partner is called the system."""
    opening = messages[:20]
    parties = {message.speaker for message in opening if message.kind != ASIDE}
    return len(parties) == 1 and any(
        before.kind == SPEECH and after.speaker.lower() == "system" for before, after in itertools.pairwise(opening)
    )


def _dialogues(messages: list[Message], given: Input) -> Iterator[Record]:
    """One, unless a false reply parts what came before it from what came after."""
    start = 0
    for place, message in enumerate(messages):
        if message.kind == FALSE_REPLY:
            given.skipped["replies with weight 0"] += 1
            if start < place:
                yield _merged(messages[start:place], given)
            start = place + 1
    if start < len(messages):
        yield _merged(messages[start:], given)


def _merged(messages: list[Message], given: Input) -> Record:
    """A named speaker's consecutive messages make one turn, which has the labels of the last that has any."""
    texts: list[list[str]] = []
    speakers: list[str] = []
    labels: dict[str, list[str]] = {name: [] for name in given.reading.label_names}
    names = [message.speaker for message in messages]
    if not labels and not any(map(operator.eq, names, names[1:])):
        return Record([message.text for message in messages], speakers=names)
    for message in messages:
        if not (message.speaker and speakers and message.speaker == speakers[-1]):
            texts.append([])
            speakers.append(message.speaker)
            for values in labels.values():
                values.append("")
        texts[-1].append(message.text)
        if message.labels:
            for values, label in zip(labels.values(), message.labels, strict=True):
                values[-1] = label or values[-1]
    return Record([" ".join(each) for each in texts], speakers=speakers, labels=labels)
