// A peer server on version 2 of the official TypeScript SDK.

import { randomUUID } from 'node:crypto';
import { toNodeHandler } from '@modelcontextprotocol/node';
import * as sdk from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import { z } from 'zod';
import * as fixtures from './fixtures.ts';

function build(): sdk.McpServer {
  const mcp = new sdk.McpServer({ name: 'typescript-2', version: '1.0.0' });
  const count = { inputSchema: z.object({ count: z.int() }) };
  mcp.registerTool('add', { inputSchema: z.object({ a: z.int(), b: z.int() }) }, ({ a, b }) =>
    fixtures.text(a + b),
  );
  mcp.registerTool('echo', { inputSchema: z.object({ text: z.string() }) }, ({ text }) =>
    fixtures.text(text),
  );
  mcp.registerTool('rows', count, fixtures.rows);
  mcp.registerTool('steps', count, ({ count }, { mcpReq }) =>
    fixtures.steps(count, mcpReq._meta?.progressToken, mcpReq.notify),
  );
  mcp.registerTool('confirm', {}, ({ mcpReq }) => {
    const person = sdk.acceptedContent(mcpReq.inputResponses, 'person');
    if (person) return fixtures.text(`Hello, ${person.name}`);
    return sdk.inputRequired({
      inputRequests: { person: sdk.inputRequired.elicit(fixtures.nameForm) },
    });
  });
  mcp.registerTool(
    'test_sampling',
    { inputSchema: z.object({ prompt: z.string() }) },
    ({ prompt }, { mcpReq }) => {
      const reply = sdk.inputResponse(mcpReq.inputResponses, 'reply');
      if (reply.kind === 'sampling') return fixtures.modelSaid(reply.result);
      const request = sdk.inputRequired.createMessage({
        ...fixtures.fromUser(prompt),
        maxTokens: 100,
      });
      return sdk.inputRequired({ inputRequests: { reply: request } });
    },
  );
  mcp.registerResource('static_text', 'test://static-text', {}, fixtures.staticText);
  const argsSchema = z.object({ arg1: z.string(), arg2: z.string() });
  mcp.registerPrompt('test_prompt_with_arguments', { argsSchema }, fixtures.promptWithArguments);
  return mcp;
}

const sessions = new Map<string | null, sdk.WebStandardStreamableHTTPServerTransport>();

/** The SDK's own handler serves handshake clients without a session, and so cannot ask them. */
async function serveInSession(request: Request): Promise<Response> {
  const known = sessions.get(request.headers.get('mcp-session-id'));
  if (known) return known.handleRequest(request);
  const transport: sdk.WebStandardStreamableHTTPServerTransport =
    new sdk.WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
  await build().connect(transport);
  return transport.handleRequest(request);
}

if (fixtures.mode === 'stdio') {
  serveStdio(build);
} else {
  const handler = sdk.createMcpHandler(build);
  const fetch = async (request: Request) =>
    fixtures.mode === 'http' && (await sdk.isLegacyRequest(request))
      ? serveInSession(request)
      : handler.fetch(request);
  fixtures.listen(toNodeHandler({ fetch }));
}
