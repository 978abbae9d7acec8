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
    AttachResponse, KeepAliveRequest, RegisterRequest, RenewRequest, StoreMark,
    liveness_client::LivenessClient,
};

/// What the server's last reply said of why schedulers do not get the address.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Standing {
    pub drained: bool,
    pub off_manual_list: bool,
    pub unhealthy: bool,
}

/// What a server has said when it took the instance.
#[derive(Clone, Copy)]
pub struct Answer {
    pub standing: Standing,
    /// The time between heartbeats or renewals.
    pub period: Duration,
    pub mark: Option<StoreMark>,
}

pub enum News {
    Registered(Answer),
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
    /// `first` is the first request, but for its instance and our end of the connection.
    pub async fn run(self, first: KeepAliveRequest, patience: Duration) {
        let Err(status) = self.attach(first, patience).await;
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
        first: KeepAliveRequest,
        patience: Duration,
    ) -> Result<Infallible, Status> {
        let pace = watch::Sender::new(None);
        let over = CancellationToken::new();
        let _ends_the_requests = over.clone().drop_guard();
        let requests = self.requests(first, pace.subscribe()).take_until(over.cancelled_owned());
        let opening = async {
            let mut stream = LivenessClient::new(self.picked.connection.clone())
                .keep_alive(requests)
                .await?
                .into_inner();
            let first = stream.message().await?.ok_or_else(stream_ended)?;
            Ok::<_, Status>((stream, first))
        };
        let (mut stream, mut message) = self.expect(patience, opening).await?;
        loop {
            pace.send_replace(Some(message));
            let AttachResponse { drained, off_manual_list, unhealthy, mark, .. } = message;
            let standing = Standing { drained, off_manual_list, unhealthy };
            let period = millis(message.renew_millis);
            self.tell(News::Registered(Answer { standing, period, mark })).await;
            let next = self.expect(silence_limit(message.pulse_millis), stream.message()).await;
            message = next?.ok_or_else(stream_ended)?;
        }
    }

    /// The stream's requests. The first is built only once the connection exists, since it states our
    /// socket's address.
    fn requests(
        &self,
        mut first: KeepAliveRequest,
        answers: watch::Receiver<Option<AttachResponse>>,
    ) -> impl Stream<Item = KeepAliveRequest> + use<> {
        let mut instance = self.instance.clone();
        first.attach.get_or_insert_default().instance = Some(instance.borrow_and_update().clone());
        let local = self.picked.local.clone();
        let first = async move {
            first.attach.get_or_insert_default().local_address = local.text();
            first
        };
        let pulses = Pulses { instance, answers, renewed_at: Instant::now() };
        let later = stream::unfold(pulses, async |mut pulses| Some((pulses.next().await?, pulses)));
        stream::once(first).chain(later)
    }
}

/// The requests after the first. They come at the pace that the latest answer tells, and at once for
/// a change of status or weight.
struct Pulses {
    instance: watch::Receiver<RegisterRequest>,
    answers: watch::Receiver<Option<AttachResponse>>,
    renewed_at: Instant,
}

impl Pulses {
    async fn next(&mut self) -> Option<KeepAliveRequest> {
        let latest = (*self.answers.wait_for(Option::is_some).await.ok()?)?;
        let pulse = millis(latest.pulse_millis);
        let renews = tokio::select! {
            () = sleep(pulse) => self.renewed_at.elapsed() + pulse > millis(latest.renew_millis),
            Ok(()) = self.instance.changed() => true,
        };
        if !renews {
            return Some(KeepAliveRequest::default());
        }
        self.renewed_at = Instant::now();
        let RegisterRequest { group, appname, address, instance_id, status, weight, .. } =
            self.instance.borrow_and_update().clone();
        let renew = RenewRequest { group, appname, address, instance_id, status, weight };
        Some(KeepAliveRequest { renew: Some(renew), ..Default::default() })
    }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.max(10).into())
}
