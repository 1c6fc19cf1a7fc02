// A peer client on version 2 of the official TypeScript SDK.

import {
  Client,
  SSEClientTransport,
  StreamableHTTPClientTransport,
} from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { capabilities, child, follow, model, noteProgress, plan, user } from './plan.ts';

const transport = {
  stdio: () => new StdioClientTransport(child),
  http: () => new StreamableHTTPClientTransport(new URL(plan.url)),
  sse: () => new SSEClientTransport(new URL(plan.url)),
}[plan.transport]();

const client = new Client(
  { name: 'typescript-2', version: '1.0.0' },
  { capabilities, versionNegotiation: { mode: plan.handshake ? 'legacy' : 'auto' } },
);
client.setRequestHandler('elicitation/create', user);
client.setRequestHandler('sampling/createMessage', model);
client.setNotificationHandler('notifications/progress', noteProgress);
await client.connect(transport);
await follow(client, client.getNegotiatedProtocolVersion());
