//! The seam for a simulation: a thread of a test can be given another machine to run on.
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

#[cfg(test)]
pub use in_tests::{Machine, machine, run_on};

#[cfg(test)]
mod in_tests {
    use std::cell::RefCell;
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

    pub fn machine() -> Option<Rc<dyn Machine>> {
        MACHINE.with_borrow(Clone::clone)
    }
}
