//! The fixed limits. Those that are settings live in the server's `Config`.

const MIB: usize = 1 << 20;

pub const GROUP_BYTES: usize = 50;
pub const APPNAME_BYTES: usize = 192;
pub const ADDRESS_BYTES: usize = 255;
pub const INSTANCE_ID_BYTES: usize = 64;
/// Of a watcher or a replica.
pub const NAME_BYTES: usize = 128;
pub const TOKEN_NAME_BYTES: usize = 64;
pub const REASON_BYTES: usize = 256;
pub const LABELS: usize = 32;
pub const LABEL_BYTES: usize = 2048;
/// Of the labels that an operator sets on one address.
pub const OVERRIDE_LABEL_BYTES: usize = 512;
pub const WEIGHT: u32 = 10_000;
pub const DEFAULT_WEIGHT: u32 = 100;
/// For timeouts and graces.
pub const SECONDS: u32 = 24 * 60 * 60;
/// The silence that makes a suspect. Three pulses must fit in it, and they come at most once a second.
pub const SUSPECT_SECONDS: std::ops::RangeInclusive<u32> = 3..=60 * 60;
pub const WAIT_MILLIS: u32 = 60 * 60 * 1000;
/// The watchers that a failed wait names.
pub const NAMED_WATCHERS: usize = 100;
/// The ejected addresses that one report names.
pub const EJECTED: usize = 100;
/// Past this, the watchers that were given up on first are forgotten before their hour is over.
pub const GIVEN_UP_WATCHERS: usize = 10_000;

/// One app's encoded list. Clients refuse messages over 4 MiB by default.
pub const LIST_BYTES: usize = 3 * MIB;
/// A page or pushed message takes no further list past this size.
pub const MESSAGE_BYTES: usize = 3 * MIB + MIB / 2;
pub const REQUEST_BYTES: usize = MIB;
/// Entries of a batch or an import call, and rows of an admin page.
pub const BATCH: usize = 1000;

/// Ways of writing one endpoint that an app may hold, besides the usual three.
pub const SPELLINGS: usize = 16;
pub const MANUAL_ADDRESSES: usize = 1000;
pub const MANUAL_LISTS: usize = 10_000;
pub const DRAINS: usize = 100_000;
/// Addresses for which an operator has set a weight or labels.
pub const OVERRIDES: usize = 100_000;
pub const HOST_DRAINS: usize = 4000;
/// The addresses that get an event of their own when their host is drained or undrained.
pub const HOST_EVENTS: usize = 256;
/// Past this, the deregistered ids closest to their end are forgotten early.
pub const TOMBSTONES: usize = 100_000;
/// Earlier holders of an address that its record remembers.
pub const REPLACED_IDS: usize = 8;
pub const EVENTS: usize = 10_000;
/// As many of the longest events as fit one message.
pub const EVENTS_PER_PAGE: usize = 4000;
/// The processes that share one address.
pub const WORKERS: usize = 256;
/// Open Attach streams of one process for one instance, on one server.
pub const STREAMS_PER_INSTANCE: usize = 4;
/// Changed apps that a watcher may leave unread.
pub const APPS_BEHIND: usize = 10_000;
/// Changes in one revision that a watcher is told of. Past that, it must watch again.
pub const CHANGES_AT_ONCE: usize = 20_000;
