//! What a rank and its agent say over their socket. Frames go through shared memory instead.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{fd::AsFd, unix::net::UnixStream},
    time::Duration,
};

use fluxline_model::{Error, Opening, record};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Options;

/// Changes whenever these messages or the ring do.
pub const VERSION: u32 = 1;
/// The agent reports at least this often.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
const MAX_MESSAGE_BYTES: u32 = 8 << 20;

/// A rank's only message. The agent answers with a `Result<()>`, and then the shared memory.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub target: String,
    pub opening: Opening,
    pub options: Options,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// So many of the rank's first frames are on a disk, and their memory is free.
    pub acknowledged: u64,
    /// Whether the agent's link makes progress with what it has spooled.
    pub moving: bool,
    pub notices: Vec<String>,
    /// Why the agent takes no more.
    pub farewell: Option<Error>,
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let body = record::encode(message).map_err(io::Error::other)?;
    socket.write_all(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat())
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let (mut length, mut body) = ([0; 4], Vec::new());
    socket.read_exact(&mut length)?;
    socket.take(u32::from_le_bytes(length).min(MAX_MESSAGE_BYTES).into()).read_to_end(&mut body)?;
    record::decode(&body, "message; use one version of Fluxline for both").map_err(io::Error::other)
}

pub fn send_file(socket: &UnixStream, file: &File) -> io::Result<()> {
    let (mut space, files) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())
        .map(drop)?)
}

pub fn receive_file(socket: &UnixStream) -> io::Result<File> {
    let (mut space, mut byte) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut byte)],
            &mut control,
            RecvFlags::empty(),
        )
    })?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let file = file.ok_or(io::ErrorKind::UnexpectedEof)?;
    rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::CLOEXEC)?;
    Ok(file.into())
}

/// Data and tokens pass between the two, and the agent writes wherever a rank says.
pub fn check_same_user(socket: &UnixStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    let user = rustix::net::sockopt::socket_peercred(socket)?.uid.as_raw();
    #[cfg(not(target_os = "linux"))]
    let user = {
        let (mut user, mut group) = (u32::MAX, 0);
        // SAFETY: the socket is open, and both pointers are to integers.
        unsafe { libc::getpeereid(std::os::fd::AsRawFd::as_raw_fd(socket), &mut user, &mut group) };
        user
    };
    match user == rustix::process::geteuid().as_raw() {
        true => Ok(()),
        false => Err(io::Error::other("it belongs to another user")),
    }
}
