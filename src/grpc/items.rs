//! Export items, to and from stored entries.

use crate::{
    model::{
        AppKey, Entry, Field, InstanceId, Invalid, Labels, ManualList, Record, Registration, Scope,
        Via, WallTime, seconds,
    },
    proto::Item,
};

fn item(kind: &str, app: &AppKey, address: &str) -> Item {
    let (group, appname) = (app.group().into(), app.appname().into());
    Item { kind: kind.into(), group, appname, address: address.into(), ..Item::default() }
}

/// None for the entries that are not exported.
pub fn to_item(entry: Entry) -> Option<Item> {
    match entry {
        Entry::Instance(key, record) => Some(Item {
            labels: record.labels.to_map(),
            ttl_seconds: record.ttl_seconds,
            instance_id: record.id.as_ref().map_or("", InstanceId::as_str).into(),
            registered_at: record.registered_at.text(),
            last_heartbeat: record.last_heartbeat.text(),
            ..item("instance", &key.app(), key.address())
        }),
        Entry::Drain(key, _) => Some(item("drain", &key.app(), key.address())),
        Entry::Pin(app, list) => {
            Some(Item { addresses: list.addresses(), ..item("pin", &app, "") })
        }
        Entry::Departed(..) | Entry::Events(..) => None,
    }
}

pub fn to_entry(item: &Item) -> Result<Entry, Invalid> {
    let app = AppKey::new(Scope::group_or_default(&item.group), &item.appname)?;
    match item.kind.trim() {
        "instance" => {
            let registration = Registration {
                labels: Labels::new(Field::Labels, &item.labels)?,
                ttl_seconds: seconds(Field::TtlSeconds, item.ttl_seconds)?,
                id: InstanceId::new(&item.instance_id)?,
                ..Registration::new(app.instance(&item.address)?, Via::Import, None)
            };
            let record = Record {
                last_heartbeat: WallTime::parse(Field::LastHeartbeat, &item.last_heartbeat)?,
                ..registration.record(WallTime::parse(Field::RegisteredAt, &item.registered_at)?)
            };
            Ok(Entry::Instance(registration.key, record))
        }
        "drain" => Ok(Entry::Drain(app.instance(&item.address)?, 0)),
        "pin" => Ok(Entry::Pin(app.clone(), ManualList::new(&app, &item.addresses)?)),
        _ => Err(Field::Kind.breaks(r#"must be "instance", "drain" or "pin""#)),
    }
}
