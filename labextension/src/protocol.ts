/**
 * What passes over the comm. The other end is autograd_magic/notebook/sidebar.py.
 *
 * The kernel and the server may have different versions of the package: change PROTOCOL only
 * if the other side could misread a message. In prose, text between backticks is code.
 */

export const TARGET = "autograd_magic";
export const PROTOCOL = 2;

/** Gives the comm's id, or None. It must not raise: that would replace the traceback kept for %debug. */
export const CONNECT =
  "__import__('importlib.util').util.find_spec('autograd_magic') and " +
  "__import__('importlib').import_module('autograd_magic.notebook.extension')" +
  ".connect(__import__('IPython').get_ipython())";

export type Severity = "error" | "warning";
export type Side = "before" | "after";

/** A cell that ran before the kernel's side was loaded has no id. */
export interface CellName {
  id: string | null;
  count: number | null;
}

/** A cell as it was checked. Its text, like every line number here, leaves out the magic's line. */
export interface CheckedCell extends CellName {
  text: string;
}

export interface Line {
  /** A position in `Card.cells`; null for a line of a file. */
  cell: number | null;
  line: number;
  /** The kernel's name for the place. The page has its own for a cell that it finds. */
  where: string;
  text: string;
  label: string;
}

export interface Finding {
  severity: Severity;
  label: string;
  message: string;
  lines: Line[];
}

export interface Edit {
  cell: number | null;
  file: string | null;
  title: string;
  before: string;
  after: string;
  hunks: { sign: "+" | "-" | " "; text: string }[][];
}

export interface Fix {
  /** For an alternative: the intent that it suits. */
  when: string;
  verified: boolean;
  evidence: string;
  remarks: string[];
  edits: Edit[];
  /** Why it cannot take effect in the running kernel, if the kernel has found that it cannot. */
  obstacle: string;
}

/** The latest result for one cell, which is the first of `cells`. "failed" and "noted" are watch mode's. */
export interface Card {
  id: string;
  status: "findings" | "clean" | "partial" | "could-not-check" | "failed" | "noted";
  summary: string;
  findings: Finding[];
  fixes: Fix[];
  remarks: string[];
  /** Those that its lines and edits are in; with no finding, those that the checked one builds on. */
  cells: CheckedCell[];
  /** The kernel's execution count at the time. */
  ran: number;
  /** What has happened in the kernel that calls for another check, if anything has. */
  stale: string;
  /** The kernel has one of its fixes. */
  isApplied: boolean;
}

/** The fix that Undo would take back. Its card is kept, also once a later check has replaced it. */
export interface Applied {
  card: Card;
  fix: number;
  /** What Apply did that the diff does not show. */
  remarks: string[];
  /** The checked cell has been started since. */
  hasRun: boolean;
}

export interface State {
  protocol: number;
  watching: boolean;
  cards: Card[];
  applied: Applied | null;
  /** Edits of modules that the kernel has, and their files lack. */
  unsaved: Edit[];
}

export interface Effects {
  trains: boolean;
  writes: boolean;
}

export interface TensorRow {
  name: string;
  keeper: string;
  made: string;
  cell: CellName | null;
  state: "live" | "spent";
  nodes: string;
  size: string;
}

export interface TensorTable {
  rows: TensorRow[];
  summary: string;
}

export type Request =
  | { type: "hello" }
  | { type: "tensors" }
  | { type: "check"; id: string; count: number | null; text: string }
  | { type: "watch"; on: boolean }
  | { type: "dismiss"; card: string }
  /** `cells` has the ids that the page has found for the card's cells. */
  | { type: "apply" | "undo"; card: string; fix: number; cells: (string | null)[] }
  | { type: "survey"; texts: string[] };

export type Message =
  | ({ type: "state" } & State)
  /** The reply to "apply" or "undo", unless it is refused. */
  | { type: "done"; remarks: string[] }
  /** What each text shows that it does. */
  | { type: "survey"; cells: Effects[] }
  | ({ type: "tensors" } & TensorTable)
  | { type: "progress"; text: string }
  | { type: "problem"; text: string };
