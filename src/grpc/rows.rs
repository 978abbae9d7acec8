//! Apps, instances and events, as the operators' services word them.

use super::xds;
use crate::{
    model::{self, AdminView, InstanceId, InstanceKey, Overrides, Weight},
    notices,
    proto::{App, Event, Instance, Notice, Period, Settings},
    registry::{self, AppSummary, Details},
};

pub fn app(summary: AppSummary) -> App {
    App {
        group: summary.key.group().into(),
        appname: summary.key.appname().into(),
        instances: summary.instances as u32,
        listed: summary.listed as u32,
        drained: summary.drained as u32,
        manual: summary.manual,
        dead: summary.dead as u32,
        emptied_by: summary.emptied_by.as_ref().map(event),
    }
}

fn settings(Overrides { weight, labels, remark, .. }: Overrides) -> Settings {
    Settings {
        weight: weight.map(Weight::get),
        labels: labels.to_map(),
        operator_reason: remark.reason().into(),
        token_name: remark.token_name().into(),
        caller: remark.caller().into(),
    }
}

pub fn instance_beside_admin(details: Details, admin: Option<&dyn AdminView>) -> Instance {
    let Some(admin) = admin else { return instance(details) };
    Instance {
        running_jobs: admin.running_on(&details.key).map(|count| count as u32),
        admin_has_no_group: admin.has_no_group_for(&details.key),
        ..instance(details)
    }
}

pub fn instance(details: Details) -> Instance {
    let known = Instance {
        group: details.key.group().into(),
        appname: details.key.appname().into(),
        address: details.key.address().into(),
        state: details.state.name().into(),
        listed: details.listed,
        not_for_xds: xds::socket(details.key.address()).err().unwrap_or_default().into(),
        operator_reason: details.remark.reason().into(),
        token_name: details.remark.token_name().into(),
        caller: details.remark.caller().into(),
        drained_host: details.drained_host.map(|host| host.to_string()).unwrap_or_default(),
        drained_alone: details.drained_alone,
        overdue: details.overdue,
        ejected_by: details.ejected.unwrap_or_default().by,
        schedulers: details.ejected.unwrap_or_default().of,
        share: details.share,
        weight: details.attributes.weight.get(),
        settings: details.overrides.map(settings),
        ..Instance::default()
    };
    let Some((record, left)) = details.record else { return known };
    Instance {
        registered: true,
        registered_at: record.registered_at.text(),
        last_heartbeat: record.last_heartbeat.text(),
        millis_left: left.as_millis() as u64,
        labels: record.labels.to_map(),
        own_weight: record.weight.get(),
        status: <&str>::from(record.status).into(),
        via: <&str>::from(record.via).into(),
        peer: record.peer.map(|ip| ip.to_string()).unwrap_or_default(),
        workers: record.holders().len() as u32,
        instance_id: record.id.as_ref().map_or("", InstanceId::as_str).into(),
        ..known
    }
}

pub fn event(event: &model::Event) -> Event {
    let (group, appname, address) = event.names();
    let (kind, reason) = event.words();
    Event {
        time: event.time.text(),
        group: group.into(),
        appname: appname.into(),
        address: address.into(),
        kind: kind.into(),
        reason: reason.into(),
        last_heartbeat: event.last_heartbeat.text(),
        peer: event.peer.map(|ip| ip.to_string()).unwrap_or_default(),
        operator_reason: event.remark.reason().into(),
        token_name: event.remark.token_name().into(),
        caller: event.remark.caller().into(),
        settings: event.settings.as_deref().unwrap_or_default().into(),
    }
}

pub fn period(period: registry::Period) -> Period {
    let registry::Period { start, length, joins, stops, crashes, drains } = period;
    let [listed, least, most] =
        length.map_or([None; 3], |it| [it.at_end, it.least, it.most].map(Some));
    Period { time: start.text(), listed, least, most, joins, stops, crashes, drains }
}

pub fn notice(notices::Notice { kind, subject, cause }: notices::Notice) -> Notice {
    let [group, appname, address] =
        [InstanceKey::group, InstanceKey::appname, InstanceKey::address]
            .map(|part| subject.as_ref().map_or("", part).into());
    Notice {
        kind: <&str>::from(kind).into(),
        summary: kind.summary().into(),
        cause,
        group,
        appname,
        address,
    }
}
