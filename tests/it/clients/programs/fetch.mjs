// Sends API_KEY to a URL, and prints the reply.
const headers = { authorization: `Bearer ${process.env.API_KEY}` };
const reply = await fetch(process.argv[2], { headers });
console.log(await reply.text());
process.exitCode = reply.ok ? 0 : 1;
