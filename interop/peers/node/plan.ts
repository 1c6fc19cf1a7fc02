// What the two TypeScript clients share. `interop/README.md` has the contract.

interface Plan {
  transport: 'stdio' | 'http' | 'sse';
  command: string[];
  url: string;
  handshake: boolean;
  answer: Record<string, string>;
  steps: Step[];
}

interface Step {
  kind: 'tool' | 'prompt' | 'resource';
  name: string;
  arguments: Record<string, string>;
}

/** The calls of a connected client, whichever SDK made it. */
interface Session {
  listTools(): Promise<{ tools: { name: string }[] }>;
  callTool(params: Omit<Step, 'kind'> & { _meta: { progressToken: string } }): Promise<unknown>;
  getPrompt(params: Omit<Step, 'kind'>): Promise<unknown>;
  readResource(params: { uri: string }): Promise<unknown>;
  close(): Promise<void>;
}

export const plan: Plan = JSON.parse(process.argv[2]);
export const child = { command: plan.command[0], args: plan.command.slice(1) };
export const capabilities = { elicitation: {}, sampling: {} };

export async function user() {
  return { action: 'accept' as const, content: plan.answer };
}

export async function model(request: { params: { messages: { content: unknown }[] } }) {
  const { text } = request.params.messages[0].content as { text: string };
  const content = { type: 'text' as const, text: text.toUpperCase() };
  return { role: 'assistant' as const, model: 'scripted', content };
}

const progressByToken = new Map<string | number, unknown[]>();

// Both SDKs drop from `onprogress` whatever arrives in the same read as the result, also from their
// own servers. Their notification handlers see all of it.
export function noteProgress({
  params,
}: {
  params: { progressToken: string | number; progress: number; total?: number };
}) {
  progressByToken.get(params.progressToken)?.push([params.progress, params.total]);
}

/** Takes the plan's steps and prints the report. */
export async function follow(session: Session, revision: string | undefined): Promise<void> {
  const tools = (await session.listTools()).tools.map((tool) => tool.name);
  const steps = [];
  for (const [index, { kind, ...params }] of plan.steps.entries()) {
    const progressToken = `step-${index}`;
    progressByToken.set(progressToken, []);
    const take = {
      tool: () => session.callTool({ ...params, _meta: { progressToken } }),
      prompt: () => session.getPrompt(params),
      resource: () => session.readResource({ uri: params.name }),
    };
    steps.push({ result: await take[kind](), progress: progressByToken.get(progressToken) });
  }
  await session.close();
  console.log(JSON.stringify({ revision, tools, steps }));
}
