//! One Attach stream, with the renewals that go with it.
//!
//! It reports trouble and carries on, since the server would take a close for a crash. The keeper
//! drops it once a later attempt has succeeded.

use std::{convert::Infallible, future::pending, pin::pin, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval},
};
use tonic::{Status, Streaming};

use super::{
    retry::{patience, silence_limit, stream_ended, within},
    route::Picked,
};
use crate::proto::{AttachRequest, AttachResponse, RenewRequest, liveness_client::LivenessClient};

/// What the server's last reply said of why schedulers do not get the address.
#[derive(Clone, Copy, PartialEq)]
pub struct Standing {
    pub drained: bool,
    pub off_manual_list: bool,
}

pub enum News {
    /// With the time between renewals, if the server takes them.
    Registered(Standing, Option<Duration>),
    /// Time to try another way. The stream may still be good.
    Trouble(Status),
    Ended(Status),
}

/// When an instance leaves, if a call that is due every `period` is due now and none gets through.
pub fn expiry(period: Option<Duration>) -> Option<Instant> {
    period.map(|period| Instant::now() + 2 * period)
}

pub struct Attempt {
    pub number: u64,
    pub picked: Picked,
    pub news: mpsc::Sender<(u64, News)>,
}

impl Attempt {
    pub async fn run(self, request: AttachRequest, patience: Duration) {
        let Err(status) = self.attach(request, patience).await;
        self.tell(News::Ended(status)).await;
    }

    async fn tell(&self, news: News) {
        let _ = self.news.send((self.number, news)).await;
    }

    /// Waits for `answer` however long it takes, and reports it once it is late.
    async fn expect<T>(&self, limit: Duration, answer: impl Future<Output = T>) -> T {
        let mut answer = pin!(answer);
        match within(limit, async { Ok(answer.as_mut().await) }).await {
            Ok(answer) => return answer,
            Err(late) => self.tell(News::Trouble(late)).await,
        }
        answer.await
    }

    async fn attach(
        &self,
        request: AttachRequest,
        patience: Duration,
    ) -> Result<Infallible, Status> {
        let me = request.instance.clone().unwrap_or_default();
        let opening = async {
            let request = move |local_address| AttachRequest { local_address, ..request };
            let mut stream: Streaming<AttachResponse> =
                self.picked.open("/livelist.v1.Registry/Attach", request).await?;
            let first = stream.message().await?.ok_or_else(stream_ended)?;
            Ok::<_, Status>((stream, first))
        };
        let (stream, first) = self.expect(patience, opening).await?;
        let period =
            (first.renew_millis > 0).then(|| Duration::from_millis(first.renew_millis.into()));
        let (group, appname, address, instance_id) =
            (me.group, me.appname, me.address, me.instance_id);
        tokio::select! {
            ended = self.listen(stream, first, period) => ended,
            never = self.renew(RenewRequest { group, appname, address, instance_id }, period) => match never {},
        }
    }

    async fn listen(
        &self,
        mut stream: Streaming<AttachResponse>,
        mut message: AttachResponse,
        period: Option<Duration>,
    ) -> Result<Infallible, Status> {
        loop {
            let AttachResponse { drained, off_manual_list, pulse_millis, .. } = message;
            self.tell(News::Registered(Standing { drained, off_manual_list }, period)).await;
            let next = self.expect(silence_limit(pulse_millis), stream.message()).await;
            message = next?.ok_or_else(stream_ended)?;
        }
    }

    async fn renew(&self, request: RenewRequest, period: Option<Duration>) -> Infallible {
        let Some(mut ticks) = period.map(interval) else { return pending().await };
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.reset();
        let mut liveness = LivenessClient::new(self.picked.connection.clone());
        loop {
            ticks.tick().await;
            if let Err(status) =
                within(patience(expiry(period)), liveness.renew(request.clone())).await
            {
                self.tell(News::Trouble(status)).await;
            }
        }
    }
}
