"""Prints a streamed completion. Usage: complete.py PROVIDER ORIGIN"""

import sys

provider, origin = sys.argv[1:]

if provider == "openai":
    import openai

    client = openai.OpenAI(base_url=f"{origin}/v1")
    for event in client.responses.create(model="mock", input="hi", stream=True):
        print(event.delta)
else:
    import anthropic

    client = anthropic.Anthropic(base_url=origin)
    messages = [{"role": "user", "content": "hi"}]
    for event in client.messages.create(model="mock", max_tokens=9, messages=messages, stream=True):
        if event.type == "content_block_delta":
            print(event.delta.text)
