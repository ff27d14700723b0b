import { Kernel, KernelMessage } from "@jupyterlab/services";
import { Signal } from "@lumino/signaling";

import { CONNECT, Message, PROTOCOL, Request, TARGET } from "./protocol";

/** How the link stands. It is "asking" until the kernel, once free, has said whether it has a comm. */
export type LinkStatus =
  "asking" | "unconnected" | "ready" | "other-language" | "missing" | "other-version" | "unloaded";

export interface LinkListener {
  message(message: Message): void;
  statusChanged(): void;
  cellRan(): void;
}

/**
 * The comm to one kernel, through its restarts.
 *
 * Requests go straight to the main shell. JupyterLab's own comm objects send to a subshell,
 * a thread that would read the user's graphs while a running cell frees them.
 */
export class KernelLink {
  status: LinkStatus = "asking";
  private commId: string | null = null;
  private connecting: Promise<void> | null = null;
  private greeting: Promise<unknown> = Promise.resolve();
  private cellIsRunning = false;

  constructor(
    private readonly kernel: Kernel.IKernelConnection,
    private readonly listener: LinkListener,
  ) {
    kernel.registerCommTarget(TARGET, keepOpen);
    kernel.iopubMessage.connect((_, message) => this.receive(message), this);
    kernel.statusChanged.connect((_, status) => {
      if (status === "restarting" || status === "autorestarting" || status === "dead")
        this.drop("unconnected");
    }, this);
    this.reattach().catch(ignoreLostKernel);
  }

  dispose(): void {
    Signal.clearData(this);
    this.commId = null;
  }

  /** Load the kernel's side, if it is not loaded. */
  async connect(): Promise<boolean> {
    if (!this.commId) {
      this.connecting ??= this.load()
        .catch(ignoreLostKernel)
        .finally(() => (this.connecting = null));
      await this.connecting;
    }
    await this.greeting;
    return this.status === "ready";
  }

  /** Gives the replies, once the kernel has dealt with the request or is gone. The listener hears them. */
  async send(request: Request): Promise<Message[]> {
    const replies: Message[] = [];
    if (!this.commId) return replies;
    const message = KernelMessage.createMessage<KernelMessage.ICommMsgMsg<"shell">>({
      msgType: "comm_msg",
      channel: "shell",
      session: this.kernel.clientId,
      username: this.kernel.username,
      content: { comm_id: this.commId, data: request },
    });
    try {
      const future = this.kernel.sendShellMessage(message, false, true);
      future.onIOPub = (reply) => {
        if (KernelMessage.isCommMsgMsg(reply) && reply.content.comm_id === this.commId) {
          replies.push(reply.content.data as unknown as Message);
        }
      };
      await future.done;
    } catch {
      ignoreLostKernel();
    }
    return replies;
  }

  private async speaksPython(): Promise<boolean> {
    const isPython = (await this.kernel.info).language_info.name === "python";
    if (!isPython) this.setStatus("other-language");
    return isPython;
  }

  /** Adopts a comm that is already open, as after a reload of the page. */
  private async reattach(): Promise<void> {
    if (!(await this.speaksPython())) return;
    const { content } = await this.kernel.requestCommInfo({ target_name: TARGET });
    const id = content.status === "ok" ? Object.keys(content.comms).pop() : undefined;
    if (this.commId) return;
    if (id) this.adopt(id);
    else if (this.status === "asking") this.setStatus("unconnected");
  }

  private async load(): Promise<void> {
    if (!(await this.speaksPython())) return;
    const request = { code: "", silent: true, stop_on_error: false, user_expressions: { comm: CONNECT } };
    let { content } = await this.kernel.requestExecute(request).done;
    // The kernel drops whatever was queued behind a cell that failed.
    if (content.status !== "ok") ({ content } = await this.kernel.requestExecute(request).done);
    if (content.status !== "ok") return;
    const value = content.user_expressions.comm as { data?: { "text/plain"?: string } } | undefined;
    const id = /^'(.+)'$/.exec(value?.data?.["text/plain"] ?? "")?.[1];
    if (id) this.adopt(id);
    else this.setStatus("missing");
  }

  private adopt(id: string): void {
    if (id === this.commId) return;
    this.commId = id;
    this.greeting = this.send({ type: "hello" });
  }

  private drop(status: LinkStatus): void {
    this.commId = null;
    this.setStatus(status);
  }

  private setStatus(status: LinkStatus): void {
    if (status === this.status) return;
    this.status = status;
    this.listener.statusChanged();
  }

  private receive(message: KernelMessage.IIOPubMessage): void {
    if (KernelMessage.isCommOpenMsg(message)) {
      if (message.content.target_name === TARGET) this.adopt(message.content.comm_id);
    } else if (KernelMessage.isCommCloseMsg(message)) {
      if (message.content.comm_id === this.commId) this.drop("unloaded");
    } else if (KernelMessage.isCommMsgMsg(message)) {
      if (message.content.comm_id === this.commId) this.deliver(message.content.data as unknown as Message);
    } else if (KernelMessage.isExecuteInputMsg(message)) {
      this.cellIsRunning = true;
    } else if (KernelMessage.isStatusMsg(message) && this.cellIsRunning) {
      const parent = message.parent_header as Partial<KernelMessage.IHeader>;
      if (message.content.execution_state === "idle" && parent.msg_type === "execute_request") {
        this.cellIsRunning = false;
        this.listener.cellRan();
      }
    }
  }

  private deliver(message: Message): void {
    if (message.type === "state") this.setStatus(message.protocol === PROTOCOL ? "ready" : "other-version");
    if (this.status === "ready") this.listener.message(message);
  }
}

/** JupyterLab closes a comm whose target nobody has registered. */
function keepOpen(): void {}

/** A restart rejects what was pending. The kernel's status says so too, and that is what we act on. */
function ignoreLostKernel(): void {}
