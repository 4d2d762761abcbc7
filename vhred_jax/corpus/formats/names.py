"""What corpora call their fields, and their quirks. To read one more corpus, a word here is often enough."""

import functools
import html
import re
from collections.abc import Callable, Iterable

from vhred_jax.corpus.formats.base import plain_name
from vhred_jax.errors import UserError

NONE, FILE = "none", "file"  # values of the column flags, where no column has that name


def _numbered(units: str) -> str:
    endings = ("id", "idx", "index", "number", "num", "no")
    return " ".join(unit + ending for unit in units.split() for ending in endings)


_DIALOGUES = "dialogue dialog conversation conv convo chat thread session"
_SENT_AT = "unix epoch sent " + " ".join(
    event + word
    for event in ("message", "msg", "sent", "send", "created", "posted", "received", "unix", "utc")
    for word in ("date", "time", "timestamp", "datetime", "at", "on")
)
_TURN_LISTS = "turns messages conversations conversation dialogue dialog utterances log"

# For each role, its names without case or punctuation, in tiers. An earlier tier wins over a later one.
_TIERS = {
    # A dialogue a record
    "turns": [_TURN_LISTS, "chat chats dialogues dialogs exchanges transcript thread mapping"],
    "history": ["history chathistory dialoghistory dialoguehistory conversationhistory previousutterance", "context"],
    "prompt": [
        "instruction question prompt query questions freemessages 问题",
        "input inputs inputtext source src request post human user usermessage userinput customer q",
        "message text utterance",
    ],
    "reply": [
        "chosen",
        "response answer completion output reply groundtruthutterance answers guidedmessages 回答 答案",
        "target targets outputs targettext outputtext tgt assistant bot gpt botresponse assistantresponse agent a",
        "candidates",
    ],
    "verdict": ["label correct iscorrect"],
    "speakers": ["speakers", "speaker roles authors"],
    "replies": ["replies children"],
    "background": [
        "background persona personas personality yourpersona userpersona botpersona user1personas user2personas "
        "document documents knowledge passage story situation"
    ],
    # A message a record
    "text": [
        "content text utterance message body messagetext utterancetext",
        "value parts line msg sentence transcript dialogue dialog comment tweet fulltext spokenwords",
    ],
    "speaker": [
        "speaker from sender author sendername authorname speakername role",
        "speakerid speakeridx senderid authorid fromid",
        "user username userid character charactername rawcharactertext agent actor person participant "
        "interlocutor caller",
        "name nick who sendertype authortype direction inbound isbot isfromme",
    ],
    "role": ["role authortype sendertype"],
    "dialogue": [
        f"{_numbered(_DIALOGUES)} messagetreeid root",
        _DIALOGUES,
        _numbered("ticket case call interview") + " transcriptid",
    ],
    "scene": [  # all of them together name a dialogue
        f"show movie film play {_numbered('movie')} season {_numbered('season')} episode {_numbered('episode')} "
        f"episodetitle chapter scene {_numbered('scene')}"
    ],
    "channel": [f"channel channelname room chatname chatsession contact {_numbered('channel room')}"],
    "side thread": ["threadts"],
    "id": ["messageid tweetid commentid utteranceid msgid postid", "id uuid"],
    "parent": ["parentid parent replyto replytoid inreplyto inreplytoid inresponsetotweetid parentmessageid"],
    "position": [
        f"turn position order sequence seq {_numbered('turn utterance')}",
        f"{_numbered('line')} messageindex messageidx messagenumber messageno",
    ],
    "time": ["timestamp datetime createdat sentat timestampms ts createdutc createddate createtime created", _SENT_AT],
    "date": ["date day"],
    "clock": ["time"],
    "weight": ["weight"],
    "kind": ["subtype", "type messagetype"],
    "split": ["split datasplit datasetsplit", "partition subset set"],
}
_NAMES = {role: [tier.split() for tier in tiers] for role, tiers in _TIERS.items()}

# Roles that are not a party to the dialogue, and kinds of message that an app writes by itself.
ASIDES = frozenset({"system", "developer", "tool", "function", "ipython", "observation", "function_call", "tool_call"})
NOT_SPEAKERS = frozenset({"Scene Directions", "TRANSCRIPT_NOTE"})  # in the scripts of Friends
NOTICES = re.compile(
    r"service|(channel|group)_\w+|pinned_item|bot_(add|remove)|tombstone"  # Telegram, Slack
    r"|Recipient\w+|Channel\w+|GuildMemberJoin|ThreadCreated|Call|Subscribe|Unsubscribe"  # Discord, Messenger
    r"|(Event|ThreadActivity|RichText)/\w+"  # Skype
)
PLACEHOLDERS = re.compile(  # WhatsApp's, for what is not text. On an iPhone they begin with a direction mark
    r"\u200e.*|<(Media omitted|Medien ausgeschlossen|Multimedia omitido|Médias omis|attached: .*)>|null"
    r"|(image|video|audio|sticker|GIF) omitted|\S+\.\w+ \(file attached\)"
    r"|(This message was deleted|You deleted this message|Missed (voice|video) call)\.?"
    r"|\[(Sticker|Photo|Video|File|Voice message|スタンプ|写真|動画|图片|表情)\]"  # LINE's and QQ's
)

# Endings of the names of parallel files: prompts, and their replies.
PARALLEL_NAMES = {
    "src": "tgt trg dst",
    "source": "target",
    "sources": "targets",
    "from": "to",
    "enc": "dec",
    "input": "output",
    "inputs": "outputs",
    "question": "answer",
    "questions": "answers",
    "context": "response",
    "post": "response",
    "prompts": "responses replies",
}

DAILYDIALOG_LABELS = {
    "act": dict(zip("1234", ("inform", "question", "directive", "commissive"), strict=True)),
    "emotion": dict(
        zip("0123456", ("none", "anger", "disgust", "fear", "happiness", "sadness", "surprise"), strict=True)
    )
    | {"no_emotion": "none"},
}


def _from_latin_1(text: str) -> str:
    try:
        return text.encode("latin_1").decode()
    except UnicodeError:
        return text


# Corpora are known by their fields.
_REPAIRS: list[tuple[set[str], Callable[[str], str]]] = [
    ({"sendername", "timestampms"}, _from_latin_1),  # Messenger escapes each byte of UTF-8 as a character
    ({"ts", "type"}, html.unescape),  # Slack
    ({"tweetid"}, html.unescape),
    ({"createdutc"}, lambda text: "" if text in ("[deleted]", "[removed]") else html.unescape(text)),  # Reddit
]
UBUNTU_KEY = ("folder", "dialogueid")  # its dialogues' names repeat in each folder
COQA_TEXT = "input_text"  # of each of its questions and answers
DAILYDIALOG_FIELDS = {"act", "emotion"}
EMPATHETIC_FIELDS = {"convid", "utteranceidx", "selfeval"}  # its rows may have more cells than its header


def repair_for(names: Iterable[str]) -> Callable[[str], str] | None:
    plain = set(map(plain_name, names))
    return next((repair for marks, repair in _REPAIRS if marks <= plain), None)


def all_named(names: Iterable[str], role: str) -> list[str]:
    """Those of the names that fit the role, the best first."""
    return [name for tier in tiers_named(tuple(names), role) for name in tier]


def first_named(names: Iterable[str], role: str) -> str | None:
    return next(iter(all_named(names, role)), None)


def only_named(names: Iterable[str], role: str, flag: str) -> str | None:
    """The best name for the role, unless another is as good."""
    best = next(iter(tiers_named(tuple(names), role)), [None])
    if len(best) > 1:
        raise UserError(f"both {best[0]!r} and {best[1]!r} could hold the {role}. Choose with --{flag}")
    return best[0]


@functools.lru_cache(4096)
def tiers_named(names: tuple[str, ...], role: str) -> list[list[str]]:
    plain = {name: plain_name(name) for name in names}
    tiers = [
        sorted((name for name in names if plain[name] in tier), key=lambda name: (tier.index(plain[name]), name))
        for tier in _NAMES[role]
    ]
    return [tier for tier in tiers if tier]


def field_called(names: Iterable[str], wanted: str) -> str | None:
    """As written, or else whatever its case and punctuation."""
    names = list(names)
    return wanted if wanted in names else next((name for name in names if plain_name(name) == plain_name(wanted)), None)


def chosen_fields(names: Iterable[str], flag: str, value: str) -> list[str]:
    """The fields that a flag lists."""
    names = list(names)
    if value in (NONE, FILE) and not field_called(names, value):
        return []
    found = []
    for wanted in [value] if value in names else value.split(","):
        if not (name := field_called(names, wanted)):
            raise UserError(f"--{flag} names {wanted!r}, but the fields are {listed(names)}")
        found.append(name)
    return found


def listed(names: Iterable[str], most: int = 30) -> str:
    names = list(names)
    return ", ".join(name[:40] for name in names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
