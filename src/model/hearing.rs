//! Whether an executor that promised pulses is being heard from, and how long it may be silent.

use std::time::Duration;

use super::{
    invalid::{Field, Invalid},
    limits,
};

/// What the registry makes of an instance's pulses. The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Hearing {
    /// Its pulses arrive, or it has promised none.
    #[default]
    Heard = 0,
    /// It has missed a pulse. Users do not see this state, but it counts towards a silent majority.
    Late = 1,
    /// A suspect that stays listed, since most of its app is silent.
    Spared = 2,
    /// A suspect that is off the list.
    Unlisted = 3,
}

impl Hearing {
    pub fn is_suspect(self) -> bool {
        matches!(self, Self::Spared | Self::Unlisted)
    }
}

/// How long an instance may be silent before it is a suspect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Patience {
    /// It never becomes a suspect, because it sends no pulses or has asked not to.
    #[default]
    Endless,
    /// As the server's settings say.
    Usual,
    Seconds(u16),
}

impl Patience {
    /// Checks what an executor that sends pulses has asked for. Its instance has this `timeout`.
    pub fn asked(seconds: Option<u32>, timeout: Duration) -> Result<Self, Invalid> {
        let seconds = match seconds {
            None => return Ok(Self::Usual),
            Some(0) => return Ok(Self::Endless),
            Some(seconds) => seconds,
        };
        let range = limits::SUSPECT_SECONDS;
        let works = range.contains(&seconds) && Duration::from_secs(seconds.into()) < timeout;
        Field::SuspectAfterSeconds.check(
            works,
            format_args!(
                "must be from {} to {}, and under the instance's timeout of {timeout:?}",
                range.start(),
                range.end(),
            ),
        )?;
        Ok(Self::Seconds(seconds as u16))
    }

    /// Returns the stored form, in seconds: None for `Endless`, and 0 for `Usual`.
    pub fn stored(self) -> Option<u32> {
        match self {
            Self::Endless => None,
            Self::Usual => Some(0),
            Self::Seconds(seconds) => Some(seconds.into()),
        }
    }

    pub fn from_stored(seconds: Option<u32>) -> Result<Self, Invalid> {
        let range = limits::SUSPECT_SECONDS;
        match seconds {
            None => Ok(Self::Endless),
            Some(0) => Ok(Self::Usual),
            Some(seconds) if range.contains(&seconds) => Ok(Self::Seconds(seconds as u16)),
            Some(_) => Err(Field::SuspectAfterSeconds.breaks(format_args!(
                "must be from {} to {}",
                range.start(),
                range.end()
            ))),
        }
    }
}

/// When a silent executor becomes a suspect, unless it has set its own time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SuspectAfter {
    /// After three missed pulses, which takes 6 s on a server with up to 2,000 streams.
    Auto,
    /// After this long, however many streams there are.
    Time(Duration),
    /// No executor becomes a suspect, whatever time it has set for itself.
    Off,
}
