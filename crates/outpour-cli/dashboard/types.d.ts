// The API's answers as far as the dashboard reads them, and the shapes that its modules share.

type Child = Node | string | number | false | null | undefined | Child[];
type Query = Record<string, string | number | boolean | null | undefined>;

/** Where a view draws, what its link says, and a signal for when it is left. */
type Page = { root: HTMLElement; query: Record<string, string>; signal: AbortSignal };

type Status = { destinations: Destination[]; recorded: number; unreachable?: { source: string; error: string }[] };
type Destination = {
  name: string;
  state: "running" | "down" | "paused" | "stopped";
  pending: number;
  exact: boolean;
  retrying: number;
  dead: number;
  delivered: number;
  oldest_pending_seconds: number | null;
  last_error: string | null;
};
type Sample = { at: number; delivered: number; pending: number };
type Point = { at: number; value: number };

type Head = { id: string; type: string; key: string | null; tenant?: string | null; source?: string | null };
type Standing = {
  destination: string;
  state: string;
  attempts: number | null;
  reason: string | null;
  failed_at: string | null;
  next_attempt: string | null;
};
type Traced = Head & { seq: number; recorded_at: string; destinations: Standing[] };
type Scheduled = Head & { recorded_at: string; deliver_at: string };
type Search = { events: Traced[]; scheduled: Scheduled[]; next: string | null; progress: number };
type Retrying = Head & Standing;
type WholeEvent = Head & {
  headers?: Record<string, string>;
  content_type?: string;
  data?: unknown;
  data_base64?: string;
};

type DeadLetter = Head & { destination: string; attempts: number; reason: string; failed_at: string };
type DeadPage = { dead_letters: DeadLetter[]; next: string | null };
type Reason = { destination: string; reason: string; count: number; last_failed_at: string };
type Reasons = { reasons: Reason[]; exact: boolean };

type MovedOn = { total: number; moved_on: number; exact: boolean };
type Done = "replayed" | "retried" | "skipped" | "purged";
type Changed = Record<Done, number> & { keys: MovedOn | null; until?: string };

interface JSON {
  rawJSON?(text: string): unknown;
}
