//! The end of a network namespace, as the kernel tells it.
//!
//! It comes later than that of the last mount or process: a netlink socket, such as that of `ip` or
//! of a survey, keeps its netns for an RCU grace period after it is closed. Until then the netns has
//! its ID and its addresses, and the executable rightly takes it for a live pod.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{LazyLock, Mutex};
use std::thread;

use netlink_packet_core::{NLM_F_ACK, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};

use super::wait_until;

/// In a netns of its own, so that the executable sees none of the IDs that are given there.
static SOCKET: LazyLock<Mutex<Socket>> = LazyLock::new(|| {
    let open = || {
        unshare(CloneFlags::CLONE_NEWNET).expect("needs root");
        Socket::new(NETLINK_ROUTE).unwrap()
    };
    Mutex::new(thread::spawn(open).join().unwrap())
});

/// Knows a netns by an ID, which does not keep it alive.
pub struct Lifetime(i32);

impl Lifetime {
    pub fn of(netns: impl AsRef<Path>) -> Lifetime {
        static NEXT: AtomicI32 = AtomicI32::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let file = File::open(netns).unwrap();
        let mut message = NsidMessage::default();
        let descriptor = NsidAttribute::Fd(file.as_raw_fd().cast_unsigned());
        message.attributes = vec![descriptor, NsidAttribute::Id(id)];
        ask(Request::NewNsId(message), NLM_F_ACK).unwrap();
        Lifetime(id)
    }

    #[track_caller]
    pub fn wait_for_end(&self) {
        wait_until("the netns has ended", || self.has_ended());
    }

    fn has_ended(&self) -> bool {
        let mut message = NsidMessage::default();
        message.attributes = vec![NsidAttribute::Id(self.0)];
        ask(Request::GetNsId(message), 0) == Err(Errno::ENOENT)
    }
}

/// For a request that gets one message in reply.
fn ask(request: Request, flags: u16) -> Result<(), Errno> {
    let mut message = NetlinkMessage::from(request);
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    let socket = SOCKET.lock().unwrap();
    socket.send(&bytes, 0).unwrap();
    let (bytes, _) = socket.recv_from_full().unwrap();
    let reply = NetlinkMessage::<Request>::deserialize(&bytes).unwrap();
    match reply.payload {
        NetlinkPayload::Error(error) if error.code.is_some() => {
            Err(Errno::from_raw(-error.raw_code()))
        }
        _ => Ok(()),
    }
}
