// A peer client on version 1 of the official TypeScript SDK.

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js';
import {
  CreateMessageRequestSchema,
  ElicitRequestSchema,
  ProgressNotificationSchema,
} from '@modelcontextprotocol/sdk/types.js';
import { capabilities, child, follow, model, noteProgress, plan, user } from './plan.ts';

const transport: Transport = {
  stdio: () => new StdioClientTransport(child),
  http: () => new StreamableHTTPClientTransport(new URL(plan.url)),
  sse: () => new SSEClientTransport(new URL(plan.url)),
}[plan.transport]();

// This SDK tells the negotiated revision to its transport alone.
let revision: string | undefined;
const tellTransport = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (version) => {
  revision = version;
  tellTransport?.(version);
};

const client = new Client({ name: 'typescript-1', version: '1.0.0' }, { capabilities });
client.setRequestHandler(ElicitRequestSchema, user);
client.setRequestHandler(CreateMessageRequestSchema, model);
client.setNotificationHandler(ProgressNotificationSchema, noteProgress);
await client.connect(transport);
await follow(client, revision);
