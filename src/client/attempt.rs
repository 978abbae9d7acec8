//! One Attach stream, with the renewals that go with it.
//!
//! It reports trouble and carries on, since the server would take a close for a crash. The keeper
//! drops it once a later attempt has succeeded.

use std::{convert::Infallible, pin::pin, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, MissedTickBehavior, interval},
};
use tonic::{Status, Streaming};

use super::{
    retry::{patience, silence_limit, stream_ended, within},
    route::Picked,
};
use crate::proto::{
    AttachRequest, AttachResponse, RegisterRequest, RenewRequest, liveness_client::LivenessClient,
};

/// What the server's last reply said of why schedulers do not get the address.
#[derive(Clone, Copy, PartialEq)]
pub struct Standing {
    pub drained: bool,
    pub off_manual_list: bool,
}

pub enum News {
    /// With the time between renewals.
    Registered(Standing, Duration),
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
    /// What is to be registered. Its status and weight can change.
    pub instance: watch::Receiver<RegisterRequest>,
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
        let mut instance = self.instance.clone();
        let request =
            AttachRequest { instance: Some(instance.borrow_and_update().clone()), ..request };
        let opening = async {
            let request = move |local_address| AttachRequest { local_address, ..request };
            let mut stream: Streaming<AttachResponse> =
                self.picked.open("/livelist.v1.Registry/Attach", request).await?;
            let first = stream.message().await?.ok_or_else(stream_ended)?;
            Ok::<_, Status>((stream, first))
        };
        let (stream, first) = self.expect(patience, opening).await?;
        let period = Duration::from_millis(first.renew_millis.max(10).into());
        tokio::select! {
            ended = self.listen(stream, first, period) => ended,
            never = self.renew(instance, period) => match never {},
        }
    }

    async fn listen(
        &self,
        mut stream: Streaming<AttachResponse>,
        mut message: AttachResponse,
        period: Duration,
    ) -> Result<Infallible, Status> {
        loop {
            let AttachResponse { drained, off_manual_list, pulse_millis, .. } = message;
            self.tell(News::Registered(Standing { drained, off_manual_list }, period)).await;
            let next = self.expect(silence_limit(pulse_millis), stream.message()).await;
            message = next?.ok_or_else(stream_ended)?;
        }
    }

    /// A change of status or weight goes out at once, as a renewal. Since those are sent one at a time,
    /// an earlier one cannot overtake it.
    async fn renew(
        &self,
        mut instance: watch::Receiver<RegisterRequest>,
        period: Duration,
    ) -> Infallible {
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.reset();
        let mut liveness = LivenessClient::new(self.picked.connection.clone());
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Ok(()) = instance.changed() => {}
            }
            let RegisterRequest { group, appname, address, instance_id, status, weight, .. } =
                instance.borrow_and_update().clone();
            let renewal = liveness.renew(RenewRequest {
                group,
                appname,
                address,
                instance_id,
                status,
                weight,
            });
            if let Err(status) = within(patience(expiry(Some(period))), renewal).await {
                self.tell(News::Trouble(status)).await;
            }
        }
    }
}
