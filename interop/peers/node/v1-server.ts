// A peer server on version 1 of the official TypeScript SDK.

import { randomUUID } from 'node:crypto';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { z } from 'zod';
import * as fixtures from './fixtures.ts';

function build(): McpServer {
  const mcp = new McpServer({ name: 'typescript-1', version: '1.0.0' });
  const count = { inputSchema: { count: z.int() } };
  mcp.registerTool('add', { inputSchema: { a: z.int(), b: z.int() } }, ({ a, b }) =>
    fixtures.text(a + b),
  );
  mcp.registerTool('echo', { inputSchema: { text: z.string() } }, ({ text }) =>
    fixtures.text(text),
  );
  mcp.registerTool('rows', count, fixtures.rows);
  mcp.registerTool('steps', count, ({ count }, extra) =>
    fixtures.steps(count, extra._meta?.progressToken, extra.sendNotification),
  );
  mcp.registerTool('confirm', {}, async ({ requestId }) => {
    const answer = await mcp.server.elicitInput(fixtures.nameForm, { relatedRequestId: requestId });
    return fixtures.text(`Hello, ${answer.content?.name}`);
  });
  mcp.registerTool(
    'test_sampling',
    { inputSchema: { prompt: z.string() } },
    async ({ prompt }, { requestId }) => {
      const request = { ...fixtures.fromUser(prompt), maxTokens: 100 };
      return fixtures.modelSaid(
        await mcp.server.createMessage(request, { relatedRequestId: requestId }),
      );
    },
  );
  mcp.registerResource('static_text', 'test://static-text', {}, fixtures.staticText);
  mcp.registerPrompt(
    'test_prompt_with_arguments',
    { argsSchema: { arg1: z.string(), arg2: z.string() } },
    fixtures.promptWithArguments,
  );
  return mcp;
}

function serveStreamable(stateless: boolean): void {
  const sessions = new Map<unknown, StreamableHTTPServerTransport>();
  fixtures.listen(async (request, response) => {
    const known = sessions.get(request.headers['mcp-session-id']);
    const transport: StreamableHTTPServerTransport =
      known ??
      new StreamableHTTPServerTransport({
        sessionIdGenerator: stateless ? undefined : randomUUID,
        enableJsonResponse: stateless,
        onsessioninitialized: (id) => void sessions.set(id, transport),
      });
    if (!known) await build().connect(transport);
    await transport.handleRequest(request, response);
  });
}

function serveSse(): void {
  const sessions = new Map<unknown, SSEServerTransport>();
  fixtures.listen(async (request, response) => {
    if (request.method === 'GET') {
      const transport = new SSEServerTransport('/messages', response);
      sessions.set(`/messages?sessionId=${transport.sessionId}`, transport);
      return build().connect(transport);
    }
    return (
      sessions.get(request.url)?.handlePostMessage(request, response) ??
      response.writeHead(404).end()
    );
  });
}

if (fixtures.mode === 'stdio') await build().connect(new StdioServerTransport());
else if (fixtures.mode === 'sse') serveSse();
else serveStreamable(fixtures.mode === 'stateless');
