//! Export items, to and from stored entries.

use crate::{
    model::{
        AppKey, Drain, Entry, Field, Host, InstanceId, Invalid, Labels, ManualList, Overrides,
        Patience, Record, Registration, Remark, Scope, Status, Via, WallTime, Weight, seconds,
    },
    proto::Item,
};

fn item(kind: &str, app: &AppKey, address: &str) -> Item {
    let group = app.group().into();
    let appname = app.appname().into();
    Item { kind: kind.into(), group, appname, address: address.into(), ..Item::default() }
}

fn with_remark(remark: &Remark, item: Item) -> Item {
    let reason = remark.reason().into();
    let token_name = remark.token_name().into();
    Item { reason, token_name, caller: remark.caller().into(), ..item }
}

fn remark(item: &Item) -> Result<Remark, Invalid> {
    let caller = Some(item.caller.trim()).filter(|caller| !caller.is_empty()).map(str::parse);
    let caller = caller.transpose().map_err(|_| Field::Caller.breaks("must be an IP address"))?;
    Remark::new(&item.reason, &item.token_name, caller)
}

/// None for the entries that are not exported.
pub fn to_item(entry: Entry) -> Option<Item> {
    match entry {
        Entry::Instance(key, record) => Some(Item {
            labels: record.labels.to_map(),
            weight: record.weight.unless_default(),
            ttl_seconds: record.ttl_seconds,
            suspect_after_seconds: record.patience.stored(),
            status: if record.status == Status::Serving { "" } else { record.status.into() }.into(),
            instance_id: record.id.as_ref().map_or("", InstanceId::as_str).into(),
            registered_at: record.registered_at.text(),
            last_heartbeat: record.last_heartbeat.text(),
            ..item("instance", &key.app(), key.address())
        }),
        Entry::Drain(key, drain) => {
            Some(with_remark(&drain.remark, item("drain", &key.app(), key.address())))
        }
        Entry::Overrides(key, overrides) => Some(Item {
            weight: overrides.weight.map(Weight::get),
            labels: overrides.labels.to_map(),
            ..with_remark(&overrides.remark, item("settings", &key.app(), key.address()))
        }),
        Entry::Pin(app, list, remark) => Some(Item {
            addresses: list.addresses(),
            ..with_remark(&remark, item("pin", &app, ""))
        }),
        Entry::HostDrain(host, drain) => {
            let item =
                Item { kind: "host-drain".into(), host: host.to_string(), ..Item::default() };
            Some(with_remark(&drain.remark, item))
        }
        Entry::Tombstone(..) | Entry::Watcher(..) | Entry::Events(..) => None,
    }
}

pub fn to_entry(item: &Item) -> Result<Entry, Invalid> {
    let app = || AppKey::new(Scope::group_or_default(&item.group), &item.appname);
    let drain = || remark(item).map(|remark| Drain { hours: 0, remark });
    match item.kind.trim() {
        "instance" => {
            let registration = Registration {
                labels: Labels::new(Field::Labels, &item.labels)?,
                weight: Weight::new(item.weight)?.unwrap_or_default(),
                ttl_seconds: seconds(Field::TtlSeconds, item.ttl_seconds)?,
                patience: Patience::from_stored(item.suspect_after_seconds)?,
                id: InstanceId::new(&item.instance_id)?,
                status: Status::parse(&item.status)?.unwrap_or_default(),
                ..Registration::new(app()?.instance(&item.address)?, Via::Import, None)
            };
            let record = Record {
                last_heartbeat: WallTime::parse(Field::LastHeartbeat, &item.last_heartbeat)?,
                ..registration.record(WallTime::parse(Field::RegisteredAt, &item.registered_at)?)
            };
            Ok(Entry::Instance(registration.key, record))
        }
        "drain" => Ok(Entry::Drain(app()?.instance(&item.address)?, drain()?)),
        "settings" => {
            let weight = Weight::new(item.weight)?;
            let labels = Labels::new(Field::Labels, &item.labels)?;
            Ok(Entry::Overrides(
                app()?.instance(&item.address)?,
                Overrides::new(weight, labels, remark(item)?)?,
            ))
        }
        "host-drain" => Ok(Entry::HostDrain(Host::new(&item.host)?, drain()?)),
        "pin" => Ok(Entry::Pin(app()?, ManualList::new(&app()?, &item.addresses)?, remark(item)?)),
        _ => {
            Err(Field::Kind
                .breaks(r#"must be "instance", "drain", "settings", "pin" or "host-drain""#))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_kind_is_named_before_the_fields_that_it_lacks() {
        let item = Item { kind: "host_drain".into(), host: "h".into(), ..Item::default() };
        assert!(to_entry(&item).unwrap_err().to_string().starts_with("kind must be"));
    }
}
