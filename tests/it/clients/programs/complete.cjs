// Prints a streamed completion. Usage: complete.cjs PROVIDER ORIGIN
const { Anthropic } = require("@anthropic-ai/sdk");
const { OpenAI } = require("openai");

async function main(provider, origin) {
  const request = { model: "mock", stream: true };
  if (provider === "openai") {
    const client = new OpenAI({ baseURL: `${origin}/v1` });
    for await (const event of await client.responses.create({ ...request, input: "hi" })) {
      console.log(event.delta);
    }
  } else {
    const client = new Anthropic({ baseURL: origin });
    const messages = [{ role: "user", content: "hi" }];
    for await (const event of await client.messages.create({ ...request, max_tokens: 9, messages })) {
      if (event.type === "content_block_delta") console.log(event.delta.text);
    }
  }
}

main(...process.argv.slice(2));
