// Hosts an MCP App with the official package, and prints what it saw. The argument is its program.

import { runInNewContext } from 'node:vm';
import { Client, InMemoryTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import {
  AppBridge,
  McpUiResourceMetaSchema,
  McpUiToolMetaSchema,
  RESOURCE_MIME_TYPE,
  getToolUiResourceUri,
  isToolVisibilityAppOnly,
} from '@modelcontextprotocol/ext-apps/app-bridge';
import { EXTENSION_ID } from '@modelcontextprotocol/ext-apps/server';

const [command, mode] = process.argv.slice(2);
const host = { name: 'ext-apps', version: '1.0.0' };
const client = new Client(host, {
  capabilities: { extensions: { [EXTENSION_ID]: { mimeTypes: [RESOURCE_MIME_TYPE] } } },
  versionNegotiation: { mode: mode === 'handshake' ? 'legacy' : 'auto' },
});
await client.connect(new StdioClientTransport({ command }));

const { tools } = await client.listTools();
const tool = tools.find((each) => getToolUiResourceUri(each))!;
const [view] = (await client.readResource({ uri: getToolUiResourceUri(tool)! })).contents;
if (!('text' in view) || view.mimeType !== RESOURCE_MIME_TYPE) throw new Error('not a view');

// The view's own script talks to the official bridge, on a page that only records what it shows.
const [hostEnd, viewEnd] = InMemoryTransport.createLinkedPair();
const bridge = new AppBridge(client, host, { serverTools: {} });
const initialized = new Promise((resolve) => (bridge.oninitialized = resolve));
await bridge.connect(hostEnd);

let onShown = (_text: string): void => {};
const shown = (): Promise<string> => new Promise((resolve) => (onShown = resolve));
const element = {
  onclick: (): void => {},
  set textContent(text: string) {
    onShown(text);
  },
};
const parent = { postMessage: (message: object) => viewEnd.send(JSON.parse(JSON.stringify(message))) };
runInNewContext(/<script>(.*)<\/script>/s.exec(view.text)![1], {
  parent,
  document: { getElementById: () => element },
  addEventListener: (_: string, listen: (event: object) => void) => {
    viewEnd.onmessage = (data) => listen({ source: parent, data });
  },
});
await initialized;

const call = { name: tool.name, arguments: { sides: 20 } };
const result = await client.callTool(call);
const first = shown();
await bridge.sendToolInput({ arguments: call.arguments });
await bridge.sendToolResult(result);
await first;
const second = shown();
element.onclick();

console.log(
  JSON.stringify({
    tools: Object.fromEntries(
      tools.map((each) => [each.name, McpUiToolMetaSchema.strict().parse(each._meta?.ui)]),
    ),
    appOnly: tools.filter(isToolVisibilityAppOnly).map((each) => each.name),
    view: McpUiResourceMetaSchema.strict().parse(view._meta?.ui),
    shown: [await first, await second].map((text) => text.replace(/^\d+/, 'N')),
  }),
);
await client.close();
