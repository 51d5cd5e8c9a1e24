//! The boot and the clocks. Whatever in a call's protocol reads the time or waits does it here.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant, SystemTime};

use nix::time::{ClockId, clock_gettime};
use xxhash_rust::xxh64::xxh64;

use super::files::{Doing, IoError};
use crate::allocate::{Boot, Moment};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// The time as records keep it, which means something to every process of this boot.
pub fn now() -> Result<Moment, IoError> {
    stand_in!(|machine| Ok(machine.now()));
    let mut id = [0; 64];
    let length = File::open(BOOT_ID).and_then(|mut file| file.read(&mut id));
    let id = &id[..length.doing("read", BOOT_ID)?];
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).doing("read", "CLOCK_BOOTTIME")?;
    Ok(Moment {
        boot: Boot(xxh64(id.trim_ascii(), 0)),
        micros: Duration::from(uptime).as_micros() as u64,
    })
}

/// The time for one process's deadlines.
pub fn instant() -> Instant {
    stand_in!(|machine| machine.instant());
    Instant::now()
}

/// Zero once it has passed.
pub fn time_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(instant())
}

pub fn sleep(time: Duration) {
    stand_in!(|machine| machine.sleep(time));
    std::thread::sleep(time);
}

/// Starts a thread that is never joined.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    stand_in!(|machine| {
        machine.spawn(Box::new(work));
        Ok(())
    });
    std::thread::Builder::new().spawn(work).map(drop)
}

pub fn wall_clock() -> SystemTime {
    stand_in!(|machine| machine.wall_clock());
    SystemTime::now()
}

/// How long ago the wall clock showed `time`; zero if that lies ahead.
pub fn age_of(time: SystemTime) -> Duration {
    wall_clock().duration_since(time).unwrap_or_default()
}
