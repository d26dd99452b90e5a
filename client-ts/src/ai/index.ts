/** The adapter for the Vercel AI SDK. */

import {
  asSchema,
  gateway,
  type LanguageModel,
  type ModelMessage,
  type PrepareStepFunction,
  type ToolApprovalConfiguration,
  type ToolApprovalStatus,
  type ToolSet,
  wrapLanguageModel,
} from "ai";
import { ADAPTER_OPTIONS, Adapter, type AdapterOptions } from "../adapters/adapter.ts";
import { ModelCall } from "../adapters/model-call.ts";
import type { MissedCall, ResultNote } from "../adapters/notes.ts";
import { Notice } from "../adapters/notices.ts";
import { Turn } from "../adapters/turn.ts";
import { ConfigurationError, type Held, InFlight } from "../errors.ts";
import type { Fence } from "../fence.ts";
import { check, checked, is, type Rule } from "../options.ts";
import { mapValues } from "../values/json.ts";
import { aboutToRun, dialect, noteIn, stamping } from "./messages.ts";
import { type Approval, type ApprovalQuestion, type Guard, guarded, ownApproval } from "./tools.ts";

/** How long a permit that was taken at approval waits for the SDK to run its tool, before it is given back. */
const UNUSED_PERMIT_MS = 5000;
const THREAD_HINT = "Give fenceTools the option thread, such as the chat's id.";
const approvalRule: Rule = ["an object or a function", (value) => is.object[1](value) || is.function[1](value)];

// biome-ignore lint/suspicious/noExplicitAny: the settings must fit a call with any runtime context
type AnyContext = any;

export interface FenceToolsOptions<TOOLS extends ToolSet> extends AdapterOptions {
  tools: TOOLS;
  /** Your own, which the fence's runs first. */
  prepareStep?: PrepareStepFunction<NoInfer<TOOLS>, AnyContext>;
  /** Your own. The fence is asked only about calls that it lets through. */
  toolApproval?: ToolApprovalConfiguration<NoInfer<TOOLS>, AnyContext>;
  /** Called when a held call becomes an approval request. `held` is what `fence.wait` and `fence.fork` take. */
  onPause?: (held: Held, call: { toolCallId: string; toolName: string }) => unknown;
}

export type FencedSettings<TOOLS extends ToolSet> = Required<
  Pick<FenceToolsOptions<TOOLS>, "tools" | "prepareStep" | "toolApproval">
>;

/** Settings to spread into `generateText`, `streamText` or a `ToolLoopAgent`. */
export function fenceTools<TOOLS extends ToolSet>(
  fence: Fence,
  options: FenceToolsOptions<TOOLS>,
): FencedSettings<TOOLS> {
  const rules = { tools: is.object, prepareStep: is.function, toolApproval: approvalRule, onPause: is.function };
  const given = checked("fenceTools", options, { ...ADAPTER_OPTIONS, ...rules });
  check("The option tools of fenceTools", given.tools, is.object);
  const fenced = new FencedTools(fence, given as unknown as FenceToolsOptions<ToolSet>);
  const { tools, prepareStep, toolApproval } = fenced;
  return { tools, prepareStep, toolApproval } as unknown as FencedSettings<TOOLS>;
}

/** A call between its approval and its run. `refusal` is what the fence has already said against it. */
interface Pending {
  id: string;
  input: unknown;
  call: ModelCall;
  refusal?: unknown;
  giveBack?: NodeJS.Timeout;
}

class FencedTools {
  readonly tools: ToolSet;
  readonly #adapter: Adapter;
  readonly #options: FenceToolsOptions<ToolSet>;
  /** By the array of a step's messages, which the SDK gives to both the approval and the tool. */
  readonly #pending = new WeakMap<ModelMessage[], Pending[]>();
  /** By a call's mark, and whether it gave a result: two resumes of one call may end differently. */
  readonly #notes = new Map<string, ResultNote>();

  constructor(fence: Fence, options: FenceToolsOptions<ToolSet>) {
    this.#adapter = new Adapter(fence, options);
    this.#options = options;
    this.tools = mapValues(options.tools, (tool, name) => {
      const readOnly = this.#adapter.declared(name).readOnly === true;
      if (tool.execute) return guarded(tool, readOnly, this.#guard(name));
      if (readOnly) return tool;
      throw new ConfigurationError(
        `${name} cannot be fenced: it has no execute, so the browser or the provider runs it. ` +
          "If it changes nothing, name it in readOnly.",
      );
    }) as ToolSet;
  }

  readonly prepareStep: PrepareStepFunction<ToolSet> = async (step) => {
    const own = await this.#options.prepareStep?.(step);
    const { initialMessages, responseMessages } = step;
    const messages = dialect((message, { mark }, ok) =>
      (responseMessages as ModelMessage[]).includes(message) ? this.#notes.get(`${mark} ${ok}`) : undefined,
    );
    const turn = new Turn(this.#adapter, messages, this.#adapter.run(THREAD_HINT), {
      stored: [...initialMessages, ...responseMessages],
      shown: own?.messages ?? step.messages,
      startsRun: step.stepNumber === 0,
    });
    if (step.stepNumber === 0) await turn.catchUp(Object.keys(this.tools), this.#outputOf);
    const model = wrapLanguageModel({ model: resolved(own?.model ?? step.model), middleware: stamping(turn) });
    return { ...own, model, messages: turn.input() };
  };

  /** The SDK can pause only here, so this is where the fence is first asked. */
  readonly toolApproval = async (question: ApprovalQuestion): Promise<ToolApprovalStatus> => {
    const status = await ownApproval(this.#options.toolApproval as Approval | undefined, question);
    const { toolCall, messages } = question;
    const { toolCallId: id, toolName, input } = toolCall;
    const tool = this.#options.tools[toolName];
    // A call that is being resumed comes from the history, where its metadata is called options.
    const resumed = (toolCall as { providerOptions?: typeof toolCall.providerMetadata }).providerOptions;
    const note = noteIn(toolCall.providerMetadata ?? resumed);
    if (!note || !tool?.execute) return status;

    const schema = await asSchema(tool.inputSchema).jsonSchema;
    const call = new ModelCall(
      this.#adapter,
      this.#adapter.run(THREAD_HINT),
      note,
      { id, tool: toolName, args: input },
      schema,
    );
    const siblings = this.#pending.get(messages) ?? [];
    const pending: Pending = { id, input, call };
    this.#pending.set(messages, [...siblings, pending]);
    const type = typeof status === "object" ? status.type : status;
    const runsNow = !resumed && aboutToRun.has(note) && type !== "denied" && type !== "user-approval";
    if (!runsNow || this.#adapter.onHold !== "pause") return status;

    try {
      // The action that it would wait for may be a sibling's, which cannot start until every approval is over.
      await call.admit(siblings.some((each) => each.call.hasPermit) ? { waitMs: 0 } : {});
      if (call.hasPermit) pending.giveBack = setTimeout(() => call.giveBack(), UNUSED_PERMIT_MS);
    } catch (error) {
      if (call.pausesFor(error)) {
        await this.#options.onPause?.(error, { toolCallId: id, toolName });
        return { type: "user-approval", reason: error.forUser };
      }
      if (!(error instanceof InFlight)) pending.refusal = error;
    }
    return status;
  };

  #guard(name: string): Guard {
    return async (input, { toolCallId, messages, abortSignal: signal }, run) => {
      const waiting = this.#pending.get(messages) ?? [];
      const at = waiting.findIndex((each) => each.id === toolCallId && each.input === input);
      const [pending] = at < 0 ? [] : waiting.splice(at, 1);
      if (!pending) {
        throw new ConfigurationError(
          `${name} was not run: the fence does not know which turn wrote this call. Give prepareStep and ` +
            "toolApproval to fenceTools and not beside it, and store each message with its provider metadata.",
        );
      }
      const { call, refusal, giveBack } = pending;
      clearTimeout(giveBack);
      if (refusal) throw refusal;
      let ok = true;
      try {
        return await call.run({ run, signal });
      } catch (error) {
        // A stored history is checked against a tool's outputSchema, which a notice's text would not fit.
        if (error instanceof Notice && error.done && !this.tools[name]?.outputSchema) return error.message;
        ok = false;
        throw error;
      } finally {
        this.#notes.set(`${call.mark} ${ok}`, call.note());
      }
    };
  }

  readonly #outputOf = async (
    call: Pick<MissedCall, "id" | "tool" | "args">,
    output: unknown,
    ok: boolean | "result",
  ) => {
    const convert = ok === "result" && this.tools[call.tool]?.toModelOutput;
    const type = !ok ? "error-text" : typeof output === "string" ? "text" : "json";
    if (!convert) return { type, value: output ?? null };
    try {
      return await convert({ toolCallId: call.id, input: call.args as never, output: output as never });
    } catch {
      return undefined; // An earlier version of the tool wrote this result. That must not stop every later run.
    }
  };
}

/** As the SDK reads a model's id. */
function resolved(model: LanguageModel): Exclude<LanguageModel, string> {
  return typeof model === "string" ? (globalThis.AI_SDK_DEFAULT_PROVIDER ?? gateway).languageModel(model) : model;
}
