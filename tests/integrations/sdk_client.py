"""Makes one call with an official SDK for each line of input, and prints what came of it.

A line is JSON with the fields sdk, url, stream, key and usage.
"""

import json
import sys
import time

import anthropic
import openai

MESSAGES = [{"role": "user", "content": "Say hello."}]


def call_openai(order):
    client = openai.OpenAI(base_url=order["url"] + "/v1", api_key=order["key"])
    options = {"model": "m", "messages": MESSAGES, "max_tokens": 20, "extra_headers": {"x-usage": order["usage"]}}
    if not order["stream"]:
        return client.chat.completions.create(**options).usage.total_tokens
    if order["stream"] == "with usage":
        options["stream_options"] = {"include_usage": True}
    total = None
    for chunk in client.chat.completions.create(stream=True, **options):
        if chunk.usage:
            total = chunk.usage.total_tokens
        else:
            # Most programs do this, and a chunk that they did not ask for would break them.
            assert chunk.choices[0].delta is not None
    return total


def call_anthropic(order):
    client = anthropic.Anthropic(base_url=order["url"], auth_token=order["key"])
    options = {"model": "m", "messages": MESSAGES, "max_tokens": 20, "extra_headers": {"x-usage": order["usage"]}}
    if order["stream"]:
        with client.messages.stream(**options) as stream:
            usage = stream.get_final_message().usage
    else:
        usage = client.messages.create(**options).usage
    return usage.input_tokens + usage.output_tokens + (usage.cache_read_input_tokens or 0)


for line in sys.stdin:
    order = json.loads(line)
    start = time.monotonic()
    result = {}
    try:
        result["tokens"] = call_openai(order) if order["sdk"] == "openai" else call_anthropic(order)
    except (openai.APIStatusError, anthropic.APIStatusError) as error:
        result["error"] = type(error).__name__
    result["seconds"] = time.monotonic() - start
    print(json.dumps(result), flush=True)
