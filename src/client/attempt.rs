//! One KeepAlive stream.
//!
//! It reports trouble and carries on, since the server would take a close for a crash. The keeper
//! drops it once a later attempt has succeeded.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    retry::{silence_limit, stream_ended, within},
    route::Picked,
};
use crate::proto::{
    AttachRequest, AttachResponse, KeepAliveRequest, RegisterRequest, RenewRequest,
    liveness_client::LivenessClient,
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
        let (pace, over) = (watch::Sender::new(None), CancellationToken::new());
        let _ends_the_requests = over.clone().drop_guard();
        let requests = self.requests(request, pace.subscribe()).take_until(over.cancelled_owned());
        let opening = async {
            let mut stream = LivenessClient::new(self.picked.connection.clone())
                .keep_alive(requests)
                .await?
                .into_inner();
            let first = stream.message().await?.ok_or_else(stream_ended)?;
            Ok::<_, Status>((stream, first))
        };
        let (mut stream, mut message) = self.expect(patience, opening).await?;
        pace.send_replace(Some(message));
        loop {
            let AttachResponse { drained, off_manual_list, pulse_millis, renew_millis, .. } =
                message;
            self.tell(News::Registered(
                Standing { drained, off_manual_list },
                millis(renew_millis),
            ))
            .await;
            let next = self.expect(silence_limit(pulse_millis), stream.message()).await;
            message = next?.ok_or_else(stream_ended)?;
        }
    }

    /// The first is made only when the connection asks for it, since it states our end of that. The
    /// others follow at the `pace` of the first answer, and at once for a change of status or weight.
    fn requests(
        &self,
        request: AttachRequest,
        pace: watch::Receiver<Option<AttachResponse>>,
    ) -> impl Stream<Item = KeepAliveRequest> + use<> {
        let (mut instance, local) = (self.instance.clone(), self.picked.local.clone());
        let request =
            AttachRequest { instance: Some(instance.borrow_and_update().clone()), ..request };
        let first = async move {
            KeepAliveRequest {
                attach: Some(AttachRequest { local_address: local.text(), ..request }),
                renew: None,
            }
        };
        let later = stream::unfold(
            (instance, pace, Instant::now()),
            async |(mut instance, mut pace, renewed_at)| {
                let first = (*pace.wait_for(Option::is_some).await.ok()?)?;
                let (pulse, period) = (millis(first.pulse_millis), millis(first.renew_millis));
                let is_due = tokio::select! {
                    () = sleep(pulse) => renewed_at.elapsed() + pulse > period,
                    Ok(()) = instance.changed() => true,
                };
                let renew = is_due.then(|| {
                    let RegisterRequest {
                        group,
                        appname,
                        address,
                        instance_id,
                        status,
                        weight,
                        ..
                    } = instance.borrow_and_update().clone();
                    RenewRequest { group, appname, address, instance_id, status, weight }
                });
                Some((
                    KeepAliveRequest { attach: None, renew },
                    (instance, pace, if is_due { Instant::now() } else { renewed_at }),
                ))
            },
        );
        stream::once(first).chain(later)
    }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.max(10).into())
}
