//! Why the admin has not let go of an address.

use std::fmt;

/// A row of the admin's log.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RunName {
    pub job: i64,
    pub run: i64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Hold {
    RemoveNotTaken,
    /// Nothing can be seen of the groups, so the next sweep must be allowed for.
    Sweep,
    /// A group has it, or has not been without it for long enough.
    Group,
    ManualGroup,
    BeatsAtAdmin,
    Silence,
    /// The log has not yet shown where the last triggers went.
    Triggers,
    /// The first few of them are named.
    Jobs {
        count: usize,
        named: Vec<RunName>,
    },
}

impl Hold {
    /// Whether the admin would have let go by now, if all were well.
    pub fn is_lag(&self) -> bool {
        !matches!(self, Self::Silence | Self::Jobs { .. })
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::RemoveNotTaken => "it has not taken the remove",
            Self::Sweep => "it takes 35 s unless livelist can edit its database",
            Self::Group => "a group has only just lost the address, or has it still",
            Self::ManualGroup => "a manual group has the address",
            Self::BeatsAtAdmin => {
                "no xxl-job heartbeat of the executor comes here, so it may list itself again: \
                 point it at livelist, or let livelist edit the database"
            }
            Self::Silence => {
                "the executor has only fallen silent, so the admin's own timeout decides"
            }
            Self::Triggers => "its log does not yet show where the last jobs went",
            Self::Jobs { count, named } => {
                let name = |RunName { job, run }: &RunName| format!("job {job} as run {run}");
                let mut names = Vec::from_iter(named.iter().map(name));
                if *count > named.len() {
                    names.push(format!("{} more", count - named.len()));
                }
                return write!(out, "still running: {}", names.join(", "));
            }
        })
    }
}
