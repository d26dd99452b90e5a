/** What is put around one tool of the Vercel AI SDK. */

import {
  asSchema,
  jsonSchema,
  type Tool,
  type ToolApprovalConfiguration,
  type ToolApprovalStatus,
  type ToolSet,
} from "ai";
import { isNotice, REPEAT, splitRepeat } from "../adapters/notices.ts";
import type { Arguments } from "../values/arguments.ts";

type Execute = NonNullable<Tool["execute"]>;
export type ExecuteOptions = Parameters<Execute>[1];
export type Approval = ToolApprovalConfiguration<ToolSet, unknown>;
export type ApprovalQuestion = Parameters<Extract<Approval, (...args: never) => unknown>>[0];

/** Takes one call through the fence. `perform` runs the tool itself. */
export type Guard = (
  input: unknown,
  options: ExecuteOptions,
  perform: (args: Arguments) => Promise<unknown>,
) => Promise<unknown>;

export function guarded(tool: Tool, readOnly: boolean, guard: Guard): Tool {
  const execute = (input: unknown, options: ExecuteOptions, emit?: (output: unknown) => void) =>
    guard(input, options, async (args) => lastOf(await tool.execute?.(args, options), emit));

  // The SDK shows each value that a generator yields, and takes the last for the result.
  const stream = (input: unknown, options: ExecuteOptions) =>
    new ReadableStream({
      async start(controller) {
        let last: unknown = controller;
        const result = await execute(input, options, (output) => {
          last = output;
          controller.enqueue(output);
        });
        if (result !== last) controller.enqueue(result);
        controller.close();
      },
    });

  const streams = Object.prototype.toString.call(tool.execute) === "[object AsyncGeneratorFunction]";
  const fenced = { ...tool, execute: streams ? stream : (input, options) => execute(input, options) } as Tool;
  if (readOnly) return fenced;
  const { toModelOutput } = tool;
  return {
    ...fenced,
    // The schema of a tool that the provider defines is not ours to change.
    inputSchema: tool.type === "provider" ? tool.inputSchema : acceptingRepeat(tool),
    toModelOutput:
      toModelOutput &&
      ((result) => (isNotice(result.output) ? { type: "text", value: result.output } : toModelOutput(result))),
  } as Tool;
}

async function lastOf(result: unknown, emit?: (output: unknown) => void): Promise<unknown> {
  if (!(Symbol.asyncIterator in Object(result))) return result;
  let last: unknown;
  for await (last of result as AsyncIterable<unknown>) emit?.(last);
  return last;
}

/** The tool's own schema would strip `acrfence_repeat`, or refuse it. */
function acceptingRepeat(tool: Tool) {
  const own = asSchema(tool.inputSchema);
  return jsonSchema(() => own.jsonSchema, {
    async validate(written) {
      const [args, repeat] = splitRepeat(written);
      const result = (await own.validate?.(args)) ?? { success: true, value: args };
      return result.success && repeat ? { ...result, value: { ...result.value, [REPEAT]: repeat } } : result;
    },
  });
}

/** What the SDK would make of the application's own approval settings, which the fence's function replaces. */
export async function ownApproval(own: Approval | undefined, question: ApprovalQuestion): Promise<ToolApprovalStatus> {
  if (typeof own === "function") return own(question);
  const { toolCall, tools, toolsContext, messages, runtimeContext } = question;
  const { toolName, toolCallId, input } = toolCall;
  const tool = tools?.[toolName];
  const setting = own && Object.hasOwn(own, toolName) ? own[toolName] : undefined;
  const rule = setting ?? tool?.needsApproval;
  if (typeof rule !== "function") return rule === true ? "user-approval" : rule || undefined;

  const given = (toolsContext as Record<string, unknown>)[toolName];
  const validated = tool?.contextSchema && (await asSchema(tool.contextSchema).validate?.(given));
  if (validated && !validated.success) throw validated.error;
  const context = validated ? validated.value : given;
  const answer = await rule(
    input as never,
    { toolCallId, messages, runtimeContext, context, toolContext: context } as never,
  );
  return setting ? (answer as ToolApprovalStatus) : answer ? "user-approval" : undefined;
}
