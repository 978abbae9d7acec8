//! The storage format, with text keys and the protobuf values of `format.proto`.
//!
//! A group is never blank, so keys that start with `/` are free for everything but instances.

use std::{error::Error, net::IpAddr, num::NonZeroU64};

use prost::Message;

use super::format::{
    DrainValue, EventValue, EventsValue, InstanceValue, OverridesValue, PinValue, RemarkValue,
    WatcherValue, WorkerValue,
};
use crate::model::{
    AppKey, By, Claims, Departure, Drain, Entry, Event, EventKind, Field, Hearing, Host,
    InstanceId, InstanceKey, Key, Labels, Machine, ManualList, Mark, Overrides, Patience, Record,
    Remark, Scope, SessionId, Status, Subject, Via, WallTime, WatcherRecord, Weight, Worker,
    seconds, watcher_name,
};

/// An event's kind is stored as its place here, so new kinds go at the end.
const EVENT_KINDS: [EventKind; 28] = [
    EventKind::Joined(Via::Grpc),
    EventKind::Joined(Via::Attach),
    EventKind::Joined(Via::XxlJob),
    EventKind::Joined(Via::Import),
    EventKind::Left(Departure::Deregistered),
    EventKind::Left(Departure::Expired),
    EventKind::Left(Departure::Disconnected),
    EventKind::Drained(By::Operator),
    EventKind::Drained(By::Import),
    EventKind::Undrained,
    EventKind::DrainForgotten,
    EventKind::Pinned(By::Operator),
    EventKind::Pinned(By::Import),
    EventKind::Unpinned,
    EventKind::DrainedWithHost,
    EventKind::UndrainedWithHost,
    EventKind::Left(Departure::Crashed),
    EventKind::Became(Status::Serving),
    EventKind::Became(Status::Unhealthy),
    EventKind::Became(Status::Stopping),
    EventKind::Set(By::Operator),
    EventKind::Set(By::Import),
    EventKind::Unset,
    EventKind::OverridesForgotten,
    EventKind::Suspected { listed: false },
    EventKind::Suspected { listed: true },
    EventKind::Heard,
    EventKind::Retired,
];

type Undecodable = Box<dyn Error>;

pub fn encode_key(key: &Key) -> String {
    match key {
        Key::Instance(key) => key.as_str().to_owned(),
        Key::Drain(key) => format!("/drain/{}", key.as_str()),
        Key::Overrides(key) => format!("/settings/{}", key.as_str()),
        Key::HostDrain(host) => format!("/host/{host}"),
        Key::Pin(app) => format!("/pin/{}", app.as_str()),
        // A line feed is in no name.
        Key::Tombstone(key, id) => format!("/departed/{}\n{}", key.as_str(), id.as_str()),
        Key::Watcher(id) => format!("/watcher/{id:016x}"),
        Key::Events(page) => format!("/events/{page:020}"),
    }
}

pub fn decode_key(bytes: &[u8]) -> Result<Key, Undecodable> {
    let text = str::from_utf8(bytes)?;
    let key = match text.strip_prefix('/').and_then(|rest| rest.split_once('/')) {
        None => Key::Instance(InstanceKey::parse(text)?),
        Some(("drain", rest)) => Key::Drain(InstanceKey::parse(rest)?),
        Some(("settings", rest)) => Key::Overrides(InstanceKey::parse(rest)?),
        Some(("host", rest)) => Key::HostDrain(Host::new(rest)?),
        Some(("pin", rest)) => Key::Pin(decode_app(rest)?),
        Some(("departed", rest)) => {
            let (key, id) = rest.split_once('\n').unwrap_or_default();
            Key::Tombstone(InstanceKey::parse(key)?, InstanceId::new(id)?.ok_or("no id")?)
        }
        Some(("watcher", id)) => Key::Watcher(u64::from_str_radix(id, 16)?),
        Some(("events", page)) => Key::Events(page.parse()?),
        Some(_) => return Err("unknown kind of key".into()),
    };
    // An entry read under another spelling could never be deleted.
    if encode_key(&key) != text {
        return Err("the key is not in its normal form".into());
    }
    Ok(key)
}

fn decode_app(text: &str) -> Result<AppKey, Undecodable> {
    let (group, appname) = text.split_once('/').unwrap_or_default();
    Ok(AppKey::new(group, appname)?)
}

pub fn encode_value(entry: &Entry) -> Vec<u8> {
    match entry {
        Entry::Instance(_, record) => encode_record(record),
        Entry::Drain(_, Drain { hours, remark }) | Entry::HostDrain(_, Drain { hours, remark }) => {
            DrainValue { hours: *hours, remark: encode_remark(remark) }.encode_to_vec()
        }
        Entry::Overrides(_, Overrides { weight, labels, hours, remark }) => {
            let weight = weight.map(Weight::get);
            let labels = labels.to_map();
            OverridesValue { weight, labels, hours: *hours, remark: encode_remark(remark) }
                .encode_to_vec()
        }
        Entry::Tombstone(_, _, ttl_seconds) => ttl_seconds.encode_to_vec(),
        Entry::Pin(_, list, remark) => {
            PinValue { addresses: list.addresses(), remark: encode_remark(remark) }.encode_to_vec()
        }
        Entry::Watcher(_, watcher) => encode_watcher(watcher),
        Entry::Events(_, events) => {
            EventsValue { events: events.iter().map(encode_event).collect() }.encode_to_vec()
        }
    }
}

pub fn decode(key: &[u8], value: &[u8]) -> Result<Entry, Undecodable> {
    Ok(match decode_key(key)? {
        Key::Instance(key) => Entry::Instance(key, decode_record(value)?),
        Key::Drain(key) => Entry::Drain(key, decode_drain(value)?),
        Key::Overrides(key) => {
            let OverridesValue { weight, labels, hours, remark } = OverridesValue::decode(value)?;
            let weight = Weight::new(weight)?;
            let labels = Labels::new(Field::Labels, &labels)?;
            Entry::Overrides(
                key,
                Overrides { weight, labels, hours, remark: decode_remark(remark)? },
            )
        }
        Key::HostDrain(host) => Entry::HostDrain(host, decode_drain(value)?),
        Key::Pin(app) => {
            let PinValue { addresses, remark } = PinValue::decode(value)?;
            let list = ManualList::new(&app, &addresses)?;
            Entry::Pin(app, list, decode_remark(remark)?)
        }
        Key::Tombstone(key, id) => {
            Entry::Tombstone(key, id, seconds(Field::TtlSeconds, u32::decode(value)?)?)
        }
        Key::Watcher(id) => Entry::Watcher(id, decode_watcher(value)?),
        Key::Events(page) => {
            let events = EventsValue::decode(value)?.events.into_iter();
            Entry::Events(page, events.map(decode_event).collect::<Result<_, _>>()?)
        }
    })
}

fn encode_remark(remark: &Remark) -> Option<RemarkValue> {
    (!remark.is_empty()).then(|| RemarkValue {
        reason: remark.reason().into(),
        token_name: remark.token_name().into(),
        caller: remark.caller().into(),
    })
}

fn decode_remark(value: Option<RemarkValue>) -> Result<Remark, Undecodable> {
    let RemarkValue { reason, token_name, caller } = value.unwrap_or_default();
    Ok(Remark::new(&reason, &token_name, caller.parse().ok())?)
}

fn decode_drain(bytes: &[u8]) -> Result<Drain, Undecodable> {
    let DrainValue { hours, remark } = DrainValue::decode(bytes)?;
    Ok(Drain { hours, remark: decode_remark(remark)? })
}

fn encode_worker(worker: &Worker) -> WorkerValue {
    WorkerValue {
        id: worker.id.as_str().into(),
        session: worker.session.0.get(),
        status: worker.status as u32,
        weight: worker.weight.unless_default(),
    }
}

fn decode_worker(value: &WorkerValue) -> Result<Worker, Undecodable> {
    Ok(Worker {
        id: InstanceId::new(&value.id)?.ok_or("a worker has no id")?,
        session: SessionId(value.session.try_into()?),
        status: Status::from_repr(value.status.try_into()?).ok_or("unknown status")?,
        weight: Weight::new(value.weight)?.unwrap_or_default(),
    })
}

fn encode_record(record: &Record) -> Vec<u8> {
    let text = |id: &InstanceId| id.as_str().to_owned();
    let mut sessions = record.claims.sessions().iter().map(|session| session.0.get());
    let new = record.last_heartbeat == record.registered_at && record.registered_at.0 > 0;
    InstanceValue {
        registered_at: record.registered_at.0,
        last_heartbeat: if new { 0 } else { record.last_heartbeat.0 },
        new,
        ttl_seconds: record.ttl_seconds,
        probation: record.mark == Mark::Probation,
        condemned: record.mark == Mark::Condemned,
        via: record.via as u32,
        peer: record.peer.as_ref().map(IpAddr::to_string).unwrap_or_default(),
        labels: record.labels.to_map(),
        id: record.id.as_ref().map(text).unwrap_or_default(),
        replaced: record.claims.replaced().iter().map(text).collect(),
        session: sessions.next().unwrap_or(0),
        older_sessions: sessions.collect(),
        silent: record.silent,
        status: record.status as u32,
        weight: record.weight.unless_default(),
        suspect_after_seconds: record.patience.stored(),
        hearing: record.hearing as u32,
        started_at: record.started_at.0,
        beats_beside: record.beats_beside,
        machine: record.claims.machine().map_or(0, |machine| machine.0.get()),
        workers: record.claims.workers().iter().map(encode_worker).collect(),
    }
    .encode_to_vec()
}

fn decode_record(bytes: &[u8]) -> Result<Record, Undecodable> {
    let value = InstanceValue::decode(bytes)?;
    let replaced = value.replaced.iter().filter_map(|id| InstanceId::new(id).transpose());
    let sessions = [value.session].into_iter().chain(value.older_sessions);
    let sessions: Vec<_> = sessions.filter_map(NonZeroU64::new).map(SessionId).collect();
    let workers = value.workers.iter().map(decode_worker).collect::<Result<_, _>>()?;
    Ok(Record {
        registered_at: WallTime(value.registered_at),
        last_heartbeat: WallTime(if value.new {
            value.registered_at
        } else {
            value.last_heartbeat
        }),
        ttl_seconds: seconds(Field::TtlSeconds, value.ttl_seconds)?,
        silent: value.silent,
        mark: match (value.condemned, value.probation) {
            (true, _) => Mark::Condemned,
            (false, true) => Mark::Probation,
            (false, false) => Mark::None,
        },
        via: Via::from_repr(value.via as usize).unwrap_or_default(),
        peer: value.peer.parse().ok(),
        labels: Labels::new(Field::Labels, &value.labels)?,
        weight: Weight::new(value.weight)?.unwrap_or_default(),
        status: Status::from_repr(value.status.try_into()?).ok_or("unknown status")?,
        patience: Patience::from_stored(value.suspect_after_seconds)?,
        hearing: Hearing::from_repr(value.hearing.try_into()?).ok_or("unknown hearing")?,
        started_at: WallTime(value.started_at),
        beats_beside: value.beats_beside,
        id: InstanceId::new(&value.id)?,
        claims: Claims::new(&replaced.collect::<Result<Vec<_>, _>>()?, &sessions)
            .shared_by(NonZeroU64::new(value.machine).map(Machine), workers),
    })
}

fn encode_watcher(watcher: &WatcherRecord) -> Vec<u8> {
    WatcherValue {
        name: watcher.name.clone(),
        origin: watcher.origin.as_ref().map(IpAddr::to_string).unwrap_or_default(),
        group: watcher.group.clone(),
        appname: watcher.app.as_ref().map_or("", AppKey::appname).into(),
        narrowed: watcher.narrowed,
        server: watcher.server,
        stream: watcher.stream,
        given_up_at: watcher.given_up_at.map(|time| time.0),
    }
    .encode_to_vec()
}

fn decode_watcher(bytes: &[u8]) -> Result<WatcherRecord, Undecodable> {
    let value = WatcherValue::decode(bytes)?;
    let Scope { group, app, .. } = Scope::new(&value.group, &value.appname)?;
    Ok(WatcherRecord {
        name: watcher_name(&value.name)?,
        origin: value.origin.parse().ok(),
        group,
        app,
        narrowed: value.narrowed,
        server: value.server,
        stream: value.stream,
        given_up_at: value.given_up_at.map(WallTime),
    })
}

fn encode_event(event: &Event) -> EventValue {
    let unhealthy = event.kind == EventKind::Left(Departure::Unhealthy);
    let kind = if unhealthy { EventKind::Left(Departure::Deregistered) } else { event.kind };
    let app = match &event.subject {
        Subject::App(app) => app.as_str(),
        Subject::Instance(key) => key.app_str(),
        Subject::Host(_) => "",
    };
    EventValue {
        time: event.time.0,
        kind: EVENT_KINDS.iter().take_while(|known| **known != kind).count() as u32,
        app: app.into(),
        address: event.names().2.into(),
        last_heartbeat: event.last_heartbeat.0,
        unhealthy,
        peer: event.peer.as_ref().map(IpAddr::to_string).unwrap_or_default(),
        remark: encode_remark(&event.remark),
        settings: event.settings.as_deref().unwrap_or_default().into(),
    }
}

fn decode_event(value: EventValue) -> Result<Event, Undecodable> {
    let subject = match (&*value.app, &*value.address) {
        ("", host) => Subject::Host(Host::new(host)?),
        (app, "") => Subject::App(decode_app(app)?),
        (app, address) => Subject::Instance(decode_app(app)?.instance(address)?),
    };
    let kind = EVENT_KINDS.get(value.kind as usize).ok_or("unknown kind of event")?;
    Ok(Event {
        time: WallTime(value.time),
        kind: if value.unhealthy { EventKind::Left(Departure::Unhealthy) } else { *kind },
        subject,
        last_heartbeat: WallTime(value.last_heartbeat),
        peer: value.peer.parse().ok(),
        remark: decode_remark(value.remark)?,
        settings: (!value.settings.is_empty()).then(|| value.settings.into()),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{key, seeded};

    /// Released stores hold these bytes: they must always decode to the same entries.
    #[test]
    fn format_1_is_fixed() {
        let a = key("app", "a:1");
        let id = |text| InstanceId::new(text).unwrap().unwrap();
        let record = Record {
            registered_at: WallTime(1),
            last_heartbeat: WallTime(2),
            ttl_seconds: 3,
            silent: false,
            mark: Mark::Probation,
            via: Via::Attach,
            peer: "::1".parse().ok(),
            labels: Labels::new(Field::Labels, &[("k".into(), "v".into())].into()).unwrap(),
            status: Status::Serving,
            patience: Patience::Endless,
            hearing: Hearing::Heard,
            started_at: WallTime(0),
            beats_beside: false,
            weight: Weight::default(),
            id: Some(id("new")),
            claims: Claims::new(&[id("old")], &[SessionId(9.try_into().unwrap())]),
        };
        let event = Event::of_instance(WallTime(7), EventKind::Left(Departure::Expired), &a);
        let fixed: [(Entry, &str, &[u8]); 5] = [
            (
                Entry::Instance(a.clone(), record),
                "EXECUTOR/app/a:1",
                b"\x08\x01\x10\x02\x18\x03\x20\x01\x28\x01\x32\x03::1\x3a\x06\x0a\x01k\x12\x01v\
                  \x42\x03new\x4a\x03old\x51\x09\0\0\0\0\0\0\0",
            ),
            (
                Entry::Drain(a.clone(), Drain { hours: 5, ..Drain::default() }),
                "/drain/EXECUTOR/app/a:1",
                b"\x08\x05",
            ),
            (
                Entry::Pin(
                    a.app(),
                    ManualList::new(&a.app(), &["a:1".into()]).unwrap(),
                    Remark::default(),
                ),
                "/pin/EXECUTOR/app",
                b"\x0a\x03a:1",
            ),
            (Entry::Tombstone(a, id("old"), 4), "/departed/EXECUTOR/app/a:1\nold", b"\x08\x04"),
            (
                Entry::Events(6, vec![event]),
                "/events/00000000000000000006",
                b"\x0a\x17\x08\x07\x10\x05\x1a\x0cEXECUTOR/app\x22\x03a:1",
            ),
        ];
        fixed.into_iter().for_each(is_fixed);
    }

    #[test]
    fn what_format_2_adds_is_fixed() {
        let host = Host::new("h").unwrap();
        let remark = Remark::new("r", "t", "::1".parse().ok()).unwrap();
        let event =
            Event::new(WallTime(7), EventKind::Drained(By::Operator), Subject::Host(host.clone()));
        let condemned = Record { mark: Mark::Condemned, ..Record::default() };
        let fixed: [(Entry, &str, &[u8]); 3] = [
            (Entry::Instance(key("app", "a"), condemned), "EXECUTOR/app/a", b"\x68\x01"),
            (
                Entry::HostDrain(host, Drain { hours: 5, remark }),
                "/host/h",
                b"\x08\x05\x12\x0b\x0a\x01r\x12\x01t\x1a\x03::1",
            ),
            (
                Entry::Events(6, vec![event]),
                "/events/00000000000000000006",
                b"\x0a\x07\x08\x07\x10\x07\x22\x01h",
            ),
        ];
        fixed.into_iter().for_each(is_fixed);
    }

    #[test]
    fn what_format_3_adds_is_fixed() {
        let a = key("app", "a");
        let stopping = Record { status: Status::Stopping, ..Record::default() };
        is_fixed((Entry::Instance(a.clone(), stopping), "EXECUTOR/app/a", b"\x78\x02"));
        let weight = Weight::new(Some(5)).unwrap();
        let labels = Labels::from_pairs(Field::Labels, [("k", "v")].into_iter()).unwrap();
        let light = Record { weight: weight.unwrap(), ..Record::default() };
        is_fixed((Entry::Instance(a.clone(), light), "EXECUTOR/app/a", b"\x80\x01\x05"));
        let overrides =
            Overrides { weight, labels, hours: 2, remark: Remark::new("r", "", None).unwrap() };
        let value = b"\x08\x05\x12\x06\x0a\x01k\x12\x01v\x18\x02\x22\x03\x0a\x01r";
        is_fixed((Entry::Overrides(a.clone(), overrides), "/settings/EXECUTOR/app/a", value));
        event_is_fixed(EventKind::Left(Departure::Crashed), 16);
        event_is_fixed(EventKind::Became(Status::Unhealthy), 18);
    }

    #[test]
    fn what_format_4_adds_is_fixed() {
        let a = key("app", "a");
        for (patience, hearing, value) in [
            (Patience::Usual, Hearing::Late, b"\x88\x01\x00\x90\x01\x01"),
            (Patience::Usual, Hearing::Spared, b"\x88\x01\x00\x90\x01\x02"),
            (Patience::Seconds(9), Hearing::Unlisted, b"\x88\x01\x09\x90\x01\x03"),
        ] {
            let record = Record { patience, hearing, ..Record::default() };
            is_fixed((Entry::Instance(a.clone(), record), "EXECUTOR/app/a", value));
        }
        let record = Record { started_at: WallTime(5), beats_beside: true, ..Record::default() };
        let value = b"\x98\x01\x05\xa0\x01\x01";
        is_fixed((Entry::Instance(a.clone(), record), "EXECUTOR/app/a", value));
        for (kind, number) in [
            (EventKind::Suspected { listed: false }, 24),
            (EventKind::Suspected { listed: true }, 25),
            (EventKind::Heard, 26),
        ] {
            event_is_fixed(kind, number);
        }
        let watcher = WatcherRecord {
            name: "n".into(),
            origin: "::1".parse().ok(),
            group: "EXECUTOR".into(),
            app: Some(a.app()),
            narrowed: true,
            server: 2,
            stream: 3,
            given_up_at: Some(WallTime(4)),
        };
        let value = b"\x0a\x01n\x12\x03::1\x1a\x08EXECUTOR\x22\x03app\x28\x01\
                      \x31\x02\0\0\0\0\0\0\0\x38\x03\x40\x04";
        is_fixed((Entry::Watcher(255, watcher), "/watcher/00000000000000ff", value));
    }

    fn event_is_fixed(kind: EventKind, number: u8) {
        let page = Entry::Events(6, vec![Event::of_instance(WallTime(0), kind, &key("app", "a"))]);
        let value = [&b"\x0a\x13\x10"[..], &[number], b"\x1a\x0cEXECUTOR/app\x22\x01a"].concat();
        is_fixed((page, "/events/00000000000000000006", &value));
    }

    fn is_fixed((entry, key, value): (Entry, &str, &[u8])) {
        assert_eq!(encode_key(&entry.key()), key);
        assert_eq!(encode_value(&entry), value);
        assert_eq!(decode(key.as_bytes(), value).unwrap(), entry);
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn arbitrary_records_are_refused_or_survive_a_round_trip(
            key in prop_oneof![
                any::<Vec<u8>>(),
                "(/drain/|/settings/|/host/|/pin/|/departed/|/events/0{19}|/watcher/0{15}|)(1|[Ga ]/\\PC{0,3}(/\\PC{0,3})?(\n.)?)"
                    .prop_map(String::into_bytes),
            ],
            value in prop_oneof![any::<Vec<u8>>(), prop::collection::vec(0..90u8, 0..5)],
        ) {
            if let Ok(entry) = decode(&key, &value) {
                prop_assert_eq!(encode_key(&entry.key()).into_bytes(), key.clone());
                prop_assert_eq!(decode(&key, &encode_value(&entry)).unwrap(), entry);
            }
        }
    }
}
