// The messages of the proto files as JSON, and the page's state. This is for the type checker, and is not served.

interface Remark {
  operator_reason: string;
  token_name: string;
  caller: string;
}
interface Named {
  group: string;
  appname: string;
  address: string;
}

interface Overview {
  groups: string[];
  history: { time: string; instances: number }[];
  stale: boolean;
  token_name: string;
  token_covers: string;
  token_groups: string[];
  may_steer: boolean;
  covers_all: boolean;
  grpc_port: number;
  tls: boolean;
}
interface App {
  group: string;
  appname: string;
  instances: number;
  listed: number;
  drained: number;
  manual: boolean;
  dead: number;
  emptied_by: RegistryEvent | null;
}
interface Instance extends Named, Remark {
  state: string;
  listed: boolean;
  registered: boolean;
  last_heartbeat: string;
  millis_left: number;
  labels: Record<string, string>;
  via: string;
  peer: string;
  drained_host: string;
  drained_alone: boolean;
  status: string;
  overdue: boolean;
  weight: number;
  own_weight: number;
  share: number;
  workers: number;
  running_jobs: number | null;
  admin_has_no_group: boolean;
  ejected_by: number;
  schedulers: number;
  settings: (Remark & { weight: number | null; labels: Record<string, string> }) | null;
}
interface Period {
  time: string;
  listed: number | null;
  least: number | null;
  most: number | null;
  joins: number;
  stops: number;
  crashes: number;
  drains: number;
}
interface AppHistory {
  seconds: Period[];
  limited_by: string;
}
interface RegistryEvent extends Named, Remark {
  time: string;
  kind: string;
  reason: string;
  last_heartbeat: string;
  peer: string;
  settings: string;
}
interface Watcher {
  name: string;
  origin: string;
  group: string;
  appname: string;
  selector: Record<string, string>;
  replica: string;
  prefer: Record<string, string>;
  problem: string;
  confirms: boolean;
  disconnected: boolean;
  silent: boolean;
  held_back: boolean;
  behind: number;
  behind_millis: number;
  holding: number;
}
interface Watchers {
  watchers: Watcher[];
  silent_replicas: string[];
  more: boolean;
}
interface Replica {
  name: string;
  version: string;
  state: string;
  streams: number;
  silent_millis: number;
}
interface HostDrain extends Remark {
  host: string;
  addresses: number;
}
interface WaitResult {
  done: boolean;
  still_listed: string;
  behind: number;
  watchers: Watcher[];
  silent_replicas: string[];
  restarted: boolean;
  lost_data: boolean;
  watchers_confirmed: number;
  confirmed_names: string[];
  watchers_assumed: number;
  assumed_names: string[];
  watchers_given_up: number;
  given_up_names: string[];
  not_seen: string[];
}
interface Problems {
  emptied: App[];
  emptied_total: number;
  overdue: Instance[];
  overdue_total: number;
  unhealthy: RegistryEvent[];
  unhealthy_total: number;
  dead: Instance[];
  dead_total: number;
  suspects: Instance[];
  suspect_total: number;
  notices: Notice[];
  notice_total: number;
  ejected: Instance[];
  ejected_total: number;
  crashed: RegistryEvent[];
  crashed_total: number;
}
interface Notice {
  kind: string;
  summary: string;
  cause: string;
  group: string;
  appname: string;
  address: string;
}
interface Found {
  apps: App[];
  app_total: number;
  instances: Instance[];
  instance_total: number;
  departures: RegistryEvent[];
  departure_total: number;
  exact_departures: number;
}
interface Preview {
  addresses: number;
  emptied_apps: string[];
  apps_left_with_dead: string[];
}

/** What each of the page's questions is answered with. */
interface Replies {
  overview: Overview;
  apps: { apps: App[]; next_page_token: string };
  app: { apps: App[] };
  history: AppHistory;
  /** The address that a dialog asks about, or the next. */
  asked: { instances: Instance[] };
  preview: Preview;
  instances: { instances: Instance[]; next_page_token: string };
  events: { events: RegistryEvent[]; next_page_token: string; dropped_before: string };
  watchers: Watchers;
  lagging: Watchers;
  problems: Problems;
  found: Found;
  hosts: { hosts: HostDrain[] };
  replicas: { replicas: Replica[]; storage_format: number };
}
interface Call {
  method: string;
  request: object;
}
interface Question extends Call {
  everyMillis: number;
}
/** A failure with no code is no word of livelist's. */
interface Failure {
  code: string;
  message: string;
}
/** What a call has come to, and whether any of its tries met a replica that was cut off or that denied the token. */
// biome-ignore lint/suspicious/noExplicitAny: The method decides the type of its reply.
interface Result<Reply = any> {
  reply?: Reply;
  stale?: boolean;
  revision?: number;
  failure?: Failure;
  metStale?: boolean;
  metDenial?: boolean;
}
interface Answer<Reply> extends Result<Reply> {
  key: string;
  askedAt: number;
  answeredAt: number;
}

/** All that the URL holds. A trail is the page tokens that led to the current page, and its own. */
interface Place {
  group: string;
  app: string;
  view: string;
  search: string;
  address: string;
  kind: string;
  /** The address at which an app's table starts. */
  at: string;
  trail: string[];
  appsTrail: string[];
}

type Verb = "Drain" | "Undrain" | "Set" | "Unset" | "Retire";
/** A change to an address, an app or a host, with all that was typed for it. */
interface Change {
  verb: Verb;
  address?: Named;
  app?: { group: string; appname: string };
  host?: string;
  reason?: string;
  weight?: string;
  labels?: Record<string, string>;
  parts?: { weight: boolean; labels: string[] };
  /** For its dialog: the row as it was on show, what is wrong in the form, and the outcome that is being edited. */
  row?: Instance;
  mistake?: string;
  replaces?: number;
}
interface ChangeReply {
  emptied?: boolean;
  emptied_apps?: string[];
  host_drained?: boolean;
  addresses?: number;
  near_hosts?: string[];
}
interface Outcome {
  id: number;
  change: Change;
  sentAt: number;
  endedAt?: number;
  reply?: ChangeReply;
  failure?: Failure;
  /** For a drain: the last result of its wait, when that came, and since when it has been done. */
  wait?: WaitResult;
  waitedAt?: number;
  doneAt?: number;
  waitFailure?: Failure;
}

interface State {
  now: number;
  place: Place;
  token: string;
  /** Counts the changes of token or of rights. What was asked before the last one is not shown. */
  access: number;
  answers: { [Name in keyof Replies]?: Answer<Replies[Name]> };
  /** It stays true while a token is being tried. */
  needsToken: boolean;
  /** Set while every answer says that the token is refused, or has other rights. */
  denial: { since: number; isRefusal: boolean } | null;
  /** When a call last met a replica that was cut off, and one that denied a token which another took. */
  staleAt: number;
  disputedAt: number;
  /** In the order in which the page has learnt of them. */
  seenGroups: string[];
  /** The change that is waiting to be confirmed. */
  asking: Change | null;
  outcomes: Outcome[];
  /** The rows that were on show when the pointer came onto them, and the key of their question. */
  held: { key: string; rows: Instance[] } | null;
  /** How much of an app's hour is drawn, and the moment that is being looked at. */
  chart: { minutes: number; at: number | null };
}

type Child = Shape | string | false | null | undefined | Child[];
interface Shape {
  tag: string;
  props: Record<string, unknown>;
  children: (Shape | string)[];
}
