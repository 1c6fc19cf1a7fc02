// What the two TypeScript servers share. `interop/README.md` has the contract.

import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';

export const [mode, port] = process.argv.slice(2);

export function listen(
  handler: (request: IncomingMessage, response: ServerResponse) => Promise<unknown>,
): void {
  createServer(handler).listen(Number(port), '127.0.0.1');
}

export function text(value: string | number) {
  return { content: [{ type: 'text' as const, text: String(value) }] };
}

export function rows({ count }: { count: number }) {
  const row = (id: number) => ({ id, name: `row-${id}`, score: id / 4, tags: ['red', 'green'] });
  const structuredContent = { rows: Array.from({ length: count }, (_, id) => row(id)) };
  return { ...text(JSON.stringify(structuredContent)), structuredContent };
}

interface ProgressNotification {
  method: 'notifications/progress';
  params: { progressToken: string | number; progress: number; total: number };
}

export async function steps(
  total: number,
  progressToken: string | number | undefined,
  notify: (notification: ProgressNotification) => Promise<void>,
) {
  for (let progress = 1; progressToken !== undefined && progress <= total; progress++) {
    await notify({ method: 'notifications/progress', params: { progressToken, progress, total } });
  }
  return text('done');
}

export const nameForm = {
  message: 'Who is there?',
  requestedSchema: {
    type: 'object' as const,
    properties: { name: { type: 'string' as const } },
    required: ['name'],
  },
};

export function fromUser(value: string) {
  return { messages: [{ role: 'user' as const, content: text(value).content[0] }] };
}

export function modelSaid(reply: { content: unknown }) {
  return text(`LLM response: ${(reply.content as { text: string }).text}`);
}

export function staticText(uri: URL) {
  return {
    contents: [{ uri: uri.href, text: 'This is the content of the static text resource.' }],
  };
}

export function promptWithArguments({ arg1, arg2 }: { arg1: string; arg2: string }) {
  return fromUser(`Prompt with arguments: arg1='${arg1}', arg2='${arg2}'`);
}
