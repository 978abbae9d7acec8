//! An instance's status follows from what its program says, and from its checks.

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::proto::RegisterRequest;

pub struct Grounds {
    pub is_healthy: bool,
    pub passes_checks: bool,
    pub is_stopping: bool,
}

pub struct Status {
    grounds: Mutex<Grounds>,
    instance: watch::Sender<RegisterRequest>,
}

impl Status {
    pub fn new(instance: watch::Sender<RegisterRequest>) -> Self {
        let is_healthy = instance.borrow().status == "serving";
        let grounds = Grounds { is_healthy, passes_checks: true, is_stopping: false };
        Self { grounds: Mutex::new(grounds), instance }
    }

    pub fn change(&self, change: impl FnOnce(&mut Grounds)) {
        let mut grounds = self.grounds.lock();
        change(&mut grounds);
        let status = match *grounds {
            Grounds { is_stopping: true, .. } => "stopping",
            Grounds { is_healthy: true, passes_checks: true, .. } => "serving",
            _ => "unhealthy",
        };
        self.instance.send_if_modified(|instance| {
            std::mem::replace(&mut instance.status, status.into()) != status
        });
    }
}
