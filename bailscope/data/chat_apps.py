"""What the user last saw of a conversation in ChatGPT's or Claude's data export."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from bailscope.data.conversations import turn
from bailscope.data.records import Unusable, text_of

_UNSPOKEN = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")
_HIDDEN = ("is_visually_hidden_from_conversation", "is_thinking_preamble_message")
# ChatGPT shows an entity as its name, and a citation or any other widget not as text.
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_WIDGET = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue203-\ue206]|【[\\d:]+†[^【】]*】")
_CLAUDE_ROOT = "00000000-0000-4000-8000-000000000000"
_CLAUDE_THINKING = re.compile(r"(?s)<antThinking>.*?(?:</antThinking>|$)")


def from_chatgpt(chat: Mapping[str, Any]) -> dict[str, Any]:
    turns, ending, used_tools = [], None, False
    nodes = _branch(chat["mapping"], chat["current_node"], "parent")
    for message in filter(None, (node.get("message") for node in nodes)):
        role, about = message["author"]["role"], message.get("metadata") or {}
        kind, parts = message["content"]["content_type"], message["content"].get("parts")
        is_call = kind == "code" or message.get("recipient") not in (None, "all")
        used_tools |= role == "tool" or is_call
        if is_call or role == "system" or kind in _UNSPOKEN or any(map(about.get, _HIDDEN)):
            continue
        media = {each["content_type"] for each in parts or () if isinstance(each, dict)}
        if "image_asset_pointer" in media or (role == "user" and about.get("attachments")):
            raise Unusable("an image or a file")
        if role == "tool" or message.get("channel") not in (None, "final"):
            continue
        if "audio_transcription" in media:
            parts = [each for each in parts if isinstance(each, str) or "text" in each]
        turns.append(turn(role, _WIDGET.sub("", _ENTITY.sub(r"\1", text_of(parts)))))
        ending = (about.get("finish_details") or {}).get("type")
    return {"used_tools": used_tools, "finish_reason": ending, "messages": turns}


def from_claude(chat: Mapping[str, Any]) -> dict[str, Any]:
    messages = chat["chat_messages"]
    if any(each.get("parent_message_uuid") for each in messages):
        newest = max(reversed(messages), key=lambda each: each.get("created_at") or "")
        leaf = chat.get("current_leaf_message_uuid") or newest["uuid"]
        messages = _branch({each["uuid"]: each for each in messages}, leaf, "parent_message_uuid")
    elif any(a["sender"] == b["sender"] == "assistant" for a, b in pairwise(messages)):
        raise Unusable("branches that are not marked")
    turns, ending, used_tools = [], None, False
    for message in messages:
        blocks = message.get("content") or [{"type": "text", "text": message["text"]}]
        kinds = {each["type"] for each in blocks}
        is_user, pasted = message["sender"] == "human", message.get("attachments") or ()
        texts = [each.get("extracted_content") for each in pasted]
        read = {each["file_name"] for each in pasted}
        unread = any(each["file_name"] not in read for each in message.get("files") or ())
        if kinds & {"image", "document"} or not all(texts) or (is_user and unread):
            raise Unusable("an image or a file")
        texts += [each["text"] for each in blocks if each["type"] in ("text", "voice_note")]
        text = "\n\n".join(filter(str.strip, texts))
        turns.append(turn(message["sender"], text if is_user else _CLAUDE_THINKING.sub("", text)))
        used_tools |= "tool_use" in kinds
        ending = message.get("stop_reason")
    return {"used_tools": used_tools, "finish_reason": ending, "messages": turns}


def _branch(nodes: Mapping[str, Any], leaf: Any, parent: str) -> list[Any]:
    found: dict[str, Any] = {}
    while leaf in nodes and leaf not in found:
        found[leaf], leaf = nodes[leaf], nodes[leaf].get(parent)
    if leaf not in (None, _CLAUDE_ROOT) or (nodes and not found):
        raise Unusable("a broken branch")
    return list(reversed(found.values()))
