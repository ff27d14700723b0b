/** Carry a kernel's last state over a reload of the page: a busy kernel cannot be asked for it. */
import { PROTOCOL, State } from "./protocol";

const keyOf = (kernelId: string) => `autograd-magic:${PROTOCOL}:${kernelId}`;

export function loadState(kernelId: string | undefined): State | null {
  try {
    return kernelId ? (JSON.parse(sessionStorage.getItem(keyOf(kernelId)) ?? "null") as State | null) : null;
  } catch {
    return null;
  }
}

export function storeState(kernelId: string | undefined, state: State | null): void {
  if (!kernelId) return;
  try {
    sessionStorage.removeItem(keyOf(kernelId));
    if (state) sessionStorage.setItem(keyOf(kernelId), JSON.stringify(state));
  } catch {
    // The storage is full or switched off. After a reload, the panel then says that it is waiting.
  }
}
