//! The seam for the simulation: a thread of a test can be given another machine to run on.
//!
//! So code that a call runs reads the time, waits and starts threads only through `host`. The
//! executable has no such seam.
//!
//! Files stay real. Randomness needs no seam, since `fastrand::seed` fixes a thread's.

/// In a test whose thread has a [`Machine`], returns that machine's answer. In the executable it is
/// nothing.
macro_rules! stand_in {
    (|$machine:pat_param| $answer:expr) => {
        #[cfg(test)]
        if let Some($machine) = $crate::host::stand_in::machine() {
            return $answer;
        }
    };
}

/// A place at which the simulation may let another call run, or kill this one.
macro_rules! switch_point {
    () => {
        #[cfg(test)]
        if let Some(machine) = $crate::host::stand_in::machine() {
            machine.step();
        }
    };
}

/// Names a path that only a race or a fault leads to. A long run of the simulation must get there.
macro_rules! rare_path {
    ($name:literal) => {
        #[cfg(test)]
        if let Some(machine) = $crate::host::stand_in::machine() {
            machine.reach($name);
        }
    };
}

#[cfg(test)]
pub use in_tests::{Machine, leave, machine, run_on};

#[cfg(test)]
mod in_tests {
    use std::cell::RefCell;
    use std::fs::File;
    use std::rc::Rc;
    use std::time::{Duration, Instant, SystemTime};

    use crate::allocate::Moment;
    use crate::host::kernel::Kernel;

    /// Any file that can be opened is a netns there, and its kernel knows them all.
    pub trait Machine {
        fn now(&self) -> Moment;
        fn instant(&self) -> Instant;
        fn wall_clock(&self) -> SystemTime;
        fn sleep(&self, time: Duration);
        fn step(&self);
        fn spawn(&self, work: Box<dyn FnOnce() + Send>);
        /// `None` if time ran out.
        fn wait_for_lock(&self, file: File, patience: Duration) -> Option<File>;
        fn warn(&self, lines: &str);
        fn reach(&self, rare_path: &'static str);
        fn hostname(&self) -> String;
        fn machine_id(&self) -> String;
        /// The inode of the calling process's namespace of a kind, such as "mnt".
        fn own_namespace(&self, kind: &str) -> u64;
        fn kernel(&self) -> Box<dyn Kernel>;
    }

    thread_local! {
        static MACHINE: RefCell<Option<Rc<dyn Machine>>> = const { RefCell::new(None) };
    }

    pub fn run_on(machine: Rc<dyn Machine>) {
        MACHINE.set(Some(machine));
    }

    pub fn leave() {
        MACHINE.set(None);
    }

    pub fn machine() -> Option<Rc<dyn Machine>> {
        MACHINE.with_borrow(Clone::clone)
    }
}
