//! Lets one thread run at a time, in the order of a clock that only it advances.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

/// What a killed task unwinds with.
pub struct Killed;

pub type TaskId = u64;

thread_local! {
    static ME: Cell<TaskId> = const { Cell::new(0) };
}

struct Task {
    thread: Thread,
    due: Duration,
    /// [`Scheduler::announce`] ends its wait.
    listens: bool,
    is_killed: bool,
}

#[derive(Default)]
struct Tasks {
    all: BTreeMap<TaskId, Task>,
    running: TaskId,
    started: TaskId,
    now: Duration,
    has_panicked: bool,
}

#[derive(Clone)]
pub struct Scheduler(Arc<Mutex<Tasks>>);

impl Scheduler {
    /// The calling thread is its first task.
    pub fn new() -> Scheduler {
        let mut tasks = Tasks::default();
        tasks.add(0, thread::current());
        Scheduler(Arc::new(Mutex::new(tasks)))
    }

    pub fn now(&self) -> Duration {
        self.tasks().now
    }

    pub fn me(&self) -> TaskId {
        ME.get()
    }

    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) -> TaskId {
        let (scheduler, mut tasks) = (self.clone(), self.tasks());
        tasks.started += 1;
        let id = tasks.started;
        let handle = thread::spawn(move || {
            ME.set(id);
            scheduler.await_turn();
            let outcome = catch_unwind(AssertUnwindSafe(work));
            let mut tasks = scheduler.tasks();
            tasks.has_panicked |= outcome.is_err();
            tasks.all.remove(&id);
            tasks.wake_listeners();
            hand_over(tasks);
        });
        tasks.add(id, handle.thread().clone());
        id
    }

    pub fn sleep(&self, time: Duration) {
        self.wait(time, false);
    }

    /// Sleeps until the next announcement or the end of a task, and for `time` at most.
    pub fn listen(&self, time: Duration) {
        self.wait(time, true);
    }

    pub fn announce(&self) {
        self.tasks().wake_listeners();
    }

    /// It unwinds with [`Killed`] from its present or next wait.
    pub fn kill(&self, id: TaskId) {
        let mut tasks = self.tasks();
        let now = tasks.now;
        if let Some(task) = tasks.all.get_mut(&id) {
            (task.due, task.is_killed) = (now, true);
        }
    }

    /// Every task but the caller.
    pub fn others(&self) -> Vec<TaskId> {
        let tasks = self.tasks();
        Vec::from_iter(tasks.all.keys().copied().filter(|id| *id != ME.get()))
    }

    pub fn is_running(&self, id: TaskId) -> bool {
        self.tasks().all.contains_key(&id)
    }

    fn wait(&self, time: Duration, listens: bool) {
        // The destructors of a killed task run at once.
        if thread::panicking() {
            return;
        }
        let mut tasks = self.tasks();
        assert!(!tasks.has_panicked || ME.get() != 0, "a task has panicked");
        let due = tasks.now + time;
        let me = tasks.all.get_mut(&ME.get()).unwrap();
        if !me.is_killed {
            (me.due, me.listens) = (due, listens);
        }
        hand_over(tasks);
        if self.await_turn() {
            resume_unwind(Box::new(Killed));
        }
    }

    /// Returns whether the task has been killed.
    fn await_turn(&self) -> bool {
        loop {
            let mut tasks = self.tasks();
            if tasks.running == ME.get() {
                let me = tasks.all.get_mut(&ME.get()).unwrap();
                return std::mem::take(&mut me.is_killed);
            }
            drop(tasks);
            thread::park();
        }
    }

    fn tasks(&self) -> MutexGuard<'_, Tasks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tasks {
    fn add(&mut self, id: TaskId, thread: Thread) {
        let task = Task {
            thread,
            due: self.now,
            listens: false,
            is_killed: false,
        };
        self.all.insert(id, task);
    }

    fn wake_listeners(&mut self) {
        for task in self.all.values_mut().filter(|task| task.listens) {
            task.due = self.now;
        }
    }
}

fn hand_over(mut tasks: MutexGuard<Tasks>) {
    let (&id, next) = tasks.all.iter().min_by_key(|(_, task)| task.due).unwrap();
    let (due, thread) = (next.due, next.thread.clone());
    (tasks.running, tasks.now) = (id, due.max(tasks.now));
    drop(tasks);
    if id != ME.get() {
        thread.unpark();
    }
}
