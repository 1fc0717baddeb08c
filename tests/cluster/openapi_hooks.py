"""Gives schemathesis's requests a token of each role in turn, and ids that exist."""

import collections
import json
import os

import schemathesis

SCENE = json.loads(os.environ["SCENE"])
turns = collections.Counter()
# By call, the roles that it has not refused. Each refusal is judged like any other answer.
roles = collections.defaultdict(lambda: list(SCENE["tokens"]))


@schemathesis.hook
def before_call(context, case, kwargs):
    call = case.operation.label
    turns[call] += 1
    turn, tokens = turns[call], roles[call]
    case.headers["Authorization"] = f"Bearer {tokens[turn % len(tokens)]}"
    segments = case.operation.path.split("/")
    for before, segment in zip(segments, segments[1:]):
        if segment.startswith("{") and before in SCENE["ids"] and turn % 5 > 1:
            case.path_parameters[segment.strip("{}")] = SCENE["ids"][before]
    for fields in (case.body, case.query):
        if isinstance(fields, dict) and turn % 5 > 1:
            fields.update({key: id for key, id in SCENE["ids"].items() if key in fields})


@schemathesis.hook
def after_call(context, case, response):
    tokens = roles[case.operation.label]
    token = case.headers["Authorization"].removeprefix("Bearer ")
    if response.status_code == 403 and token in tokens and len(tokens) > 1:
        tokens.remove(token)
