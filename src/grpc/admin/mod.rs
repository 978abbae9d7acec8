//! `livelist.v1.Admin`, for grpcurl, the command line and the dashboard alike.

mod backup;
mod reads;
mod steering;

pub use self::{
    backup::BackupService,
    reads::{Listener, ReadService},
    steering::SteeringService,
};
